#pragma once

#include "formats/lattice_fields.h"

namespace bitmill::types {

// 512 patterns of four sizes, with any signs; a 4-bit scale for each 32.
struct Iq3S : LatticeType<Iq3S> {
  static constexpr const char* kName = "IQ3_S";
  static constexpr int kGgufType = 21;
  static constexpr int kBytes = 110;
  static constexpr Layout kLayout{
      .block = 256,
      .group = 32,
      .levels = {0, 15},
      .group_scales = {0, 15},
      .scaling = Scaling::kOddGroups,
      .table = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}};
  static constexpr Lattice kLattice{4, Lattice::Flags::kSigns, kIq3SEntries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.half(block.scale);
    io.template bits<Bits{0, 8}, 64>(codes.entries[0]);
    io.template bits<Bits{8, 1}, 64>(codes.entries[0]);
    io.template bits<Bits{0, 8}, 32>(codes.flags[0]);
    io.template bits<Bits{0, 4}, 8>(block.group_scales[0]);
  }
};

}  // namespace bitmill::types
