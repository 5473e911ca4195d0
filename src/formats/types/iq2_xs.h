#pragma once

#include "formats/types/iq2_xxs.h"

namespace bitmill::types {

// 512 patterns of eight sizes, with even signs; a 4-bit scale for each 16.
struct Iq2Xs : LatticeType<Iq2Xs> {
  static constexpr const char* kName = "IQ2_XS";
  static constexpr int kGgufType = 17;
  static constexpr int kBytes = 74;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 16,
                                  .levels = {0, 7},
                                  .group_scales = {0, 15},
                                  .scaling = Scaling::kOddGroups,
                                  .halvings = 3,
                                  .table = Iq2Xxs::kLayout.table};
  static constexpr Lattice kLattice{8, Lattice::Flags::kEvenSigns, kIq2XsEntries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.half(block.scale);
#pragma GCC unroll 32
    for (Index i = 0; i < 32; ++i) {
      io.template bits<Bits{0, 9}>(codes.entries[i]);
      codes.even_signs(io, i);
    }
    io.template bits<Bits{0, 4}, 16>(block.group_scales[0]);
  }
};

}  // namespace bitmill::types
