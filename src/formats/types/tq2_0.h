#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Ternary levels in two bits.
struct Tq20 {
  static constexpr const char* kName = "TQ2_0";
  static constexpr int kGgufType = 35;
  static constexpr int kBytes = 66;
  static constexpr Layout kLayout{.block = 256, .group = 256, .levels = {-1, 1}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.template planes<256, Bits{0, 2}, 32>(block.levels.data());
    io.half(block.scale);
  }
};

}  // namespace bitmill::types
