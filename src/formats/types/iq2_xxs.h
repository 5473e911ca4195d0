#pragma once

#include "formats/lattice_fields.h"

namespace bitmill::types {

// 256 patterns of eight sizes, with even signs; a 4-bit scale for each 32.
struct Iq2Xxs : LatticeType<Iq2Xxs> {
  static constexpr const char* kName = "IQ2_XXS";
  static constexpr int kGgufType = 16;
  static constexpr int kBytes = 66;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 32,
                                  .levels = {0, 7},
                                  .group_scales = {0, 15},
                                  .scaling = Scaling::kOddGroups,
                                  .halvings = 3,
                                  .table = {8, 25, 43, 0, -8, -25, -43}};
  static constexpr Lattice kLattice{8, Lattice::Flags::kEvenSigns, kIq2XxsEntries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.half(block.scale);
#pragma GCC unroll 8
    for (Index group = 0; group < 8; ++group) {
      io.template bits<Bits{0, 8}, 4>(codes.entries[4 * group]);
      for (Index i = 0; i < 4; ++i) codes.even_signs(io, 4 * group + i);
      io.template bits<Bits{0, 4}>(block.group_scales[group]);
    }
  }
};

}  // namespace bitmill::types
