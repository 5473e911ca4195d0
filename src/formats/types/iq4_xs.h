#pragma once

#include "formats/types/iq4_nl.h"

namespace bitmill::types {

// IQ4_NL's levels; a signed 6-bit scale for each 32.
struct Iq4Xs {
  static constexpr const char* kName = "IQ4_XS";
  static constexpr int kGgufType = 23;
  static constexpr int kBytes = 136;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 32,
                                  .levels = {0, 15},
                                  .group_scales = {-32, 31},
                                  .table = Iq4Nl::kLayout.table};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template bits<Bits{4, 2}, 8>(block.group_scales[0]);
    io.template bits<Bits{0, 4}, 8>(block.group_scales[0]);
    io.template planes<256, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
