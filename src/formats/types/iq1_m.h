#pragma once

#include "formats/types/iq1_s.h"

namespace bitmill::types {

// IQ1_S's patterns, with a shift for each and a scale for each 16.
struct Iq1M : LatticeType<Iq1M> {
  static constexpr const char* kName = "IQ1_M";
  static constexpr int kGgufType = 29;
  static constexpr int kBytes = 56;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 16,
                                  .levels = {0, 7},
                                  .group_scales = {0, 7},
                                  .scaling = Scaling::kOddGroups,
                                  .halvings = 3,
                                  .table = Iq1S::kLayout.table};
  static constexpr Lattice kLattice{8, Lattice::Flags::kShiftOfEight, kIq1Entries};

  template <bool Packing>
  static void lattice_fields(Fields<Packing>& io, Block& block, LatticeCodes& codes) {
    io.template bits<Bits{0, 8}, 32>(codes.entries[0]);
#pragma GCC unroll 32
    for (Index i = 0; i < 32; ++i) {
      io.template bits<Bits{8, 3}>(codes.entries[i]);
      codes.shared_flag<1>(io, i);
    }
    // The block's scale fills the four bits that each four group scales leave.
    Half scale = Packing ? Half::from(block.scale) : Half{};
    io.template bits<Bits{0, 3}, 4>(block.group_scales[0]);
    io.template bits<Bits{0, 4}>(scale.bits);
    io.template bits<Bits{0, 3}, 4>(block.group_scales[4]);
    io.template bits<Bits{4, 4}>(scale.bits);
    io.template bits<Bits{0, 3}, 4>(block.group_scales[8]);
    io.template bits<Bits{8, 4}>(scale.bits);
    io.template bits<Bits{0, 3}, 4>(block.group_scales[12]);
    io.template bits<Bits{12, 4}>(scale.bits);
    block.scale = scale.value();
  }
};

}  // namespace bitmill::types
