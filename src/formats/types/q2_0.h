#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 2-bit levels: the ternary ones, and 2.
struct Q20 {
  static constexpr const char* kName = "Q2_0";
  static constexpr int kGgufType = 42;
  static constexpr int kBytes = 18;
  static constexpr Layout kLayout{.block = 64, .group = 64, .levels = {-1, 2}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template pairs<64>(block.levels.data());
  }
};

}  // namespace bitmill::types
