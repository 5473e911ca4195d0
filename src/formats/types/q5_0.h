#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Q4_0 with a fifth bit.
struct Q50 {
  static constexpr const char* kName = "Q5_0";
  static constexpr int kGgufType = 6;
  static constexpr int kBytes = 22;
  static constexpr Layout kLayout{.block = 32, .group = 32, .levels = {-16, 15}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template bitmap<32, 4>(block.levels.data());
    io.template planes<32, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
