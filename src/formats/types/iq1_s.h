#pragma once

#include "formats/lattice_fields.h"

namespace bitmill::types {

// 2,048 patterns of eight ternary values; a 3-bit scale, and a shift of an eighth, for each 32.
struct Iq1S : LatticeType<Iq1S> {
  static constexpr const char* kName = "IQ1_S";
  static constexpr int kGgufType = 19;
  static constexpr int kBytes = 50;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 32,
                                  .levels = {0, 7},
                                  .group_scales = {0, 7},
                                  .scaling = Scaling::kOddGroups,
                                  .halvings = 3,
                                  .table = {-7, 1, 9, 0, -9, -1, 7}};
  static constexpr Lattice kLattice{8, Lattice::Flags::kShiftOfGroup, kIq1Entries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.half(block.scale);
    io.template bits<Bits{0, 8}, 32>(codes.entries[0]);
#pragma GCC unroll 8
    for (Index group = 0; group < 8; ++group) {
      io.template bits<Bits{8, 3}, 4>(codes.entries[4 * group]);
      io.template bits<Bits{0, 3}>(block.group_scales[group]);
      codes.shared_flag<4>(io, 4 * group);
    }
  }
};

}  // namespace bitmill::types
