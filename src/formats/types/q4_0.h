#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 4-bit levels around zero.
struct Q40 {
  static constexpr const char* kName = "Q4_0";
  static constexpr int kGgufType = 2;
  static constexpr int kBytes = 18;
  static constexpr Layout kLayout{.block = 32, .group = 32, .levels = {-8, 7}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template planes<32, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
