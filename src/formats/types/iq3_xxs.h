#pragma once

#include "formats/lattice_fields.h"

namespace bitmill::types {

// 256 patterns of four sizes, with even signs; a 4-bit scale for each 32.
struct Iq3Xxs : LatticeType<Iq3Xxs> {
  static constexpr const char* kName = "IQ3_XXS";
  static constexpr int kGgufType = 18;
  static constexpr int kBytes = 98;
  static constexpr Layout kLayout{
      .block = 256,
      .group = 32,
      .levels = {0, 15},
      .group_scales = {0, 15},
      .scaling = Scaling::kOddGroups,
      .halvings = 2,
      .table = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}};
  static constexpr Lattice kLattice{4, Lattice::Flags::kEvenSigns, kIq3XxsEntries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.half(block.scale);
    io.template bits<Bits{0, 8}, 64>(codes.entries[0]);
#pragma GCC unroll 8
    for (Index group = 0; group < 8; ++group) {
      for (Index i = 0; i < 4; ++i) codes.even_signs(io, 4 * group + i);
      io.template bits<Bits{0, 4}>(block.group_scales[group]);
    }
  }
};

}  // namespace bitmill::types
