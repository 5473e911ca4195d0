#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Sixteen levels that lie closer together near zero.
struct Iq4Nl {
  static constexpr const char* kName = "IQ4_NL";
  static constexpr int kGgufType = 20;
  static constexpr int kBytes = 18;
  static constexpr Layout kLayout{
      .block = 32,
      .group = 32,
      .levels = {0, 15},
      .table = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template planes<32, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
