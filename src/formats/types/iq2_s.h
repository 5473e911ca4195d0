#pragma once

#include "formats/types/iq2_xxs.h"

namespace bitmill::types {

// 1,024 patterns of eight sizes, with any signs; a 4-bit scale for each 16.
struct Iq2S : LatticeType<Iq2S> {
  static constexpr const char* kName = "IQ2_S";
  static constexpr int kGgufType = 22;
  static constexpr int kBytes = 82;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 16,
                                  .levels = {0, 7},
                                  .group_scales = {0, 15},
                                  .scaling = Scaling::kOddGroups,
                                  .halvings = 3,
                                  .table = Iq2Xxs::kLayout.table};
  static constexpr Lattice kLattice{8, Lattice::Flags::kSigns, kIq2SEntries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.half(block.scale);
    io.template bits<Bits{0, 8}, 32>(codes.entries[0]);
    io.template bits<Bits{0, 8}, 32>(codes.flags[0]);
    io.template bits<Bits{8, 2}, 32>(codes.entries[0]);
    io.template bits<Bits{0, 4}, 16>(block.group_scales[0]);
  }
};

}  // namespace bitmill::types
