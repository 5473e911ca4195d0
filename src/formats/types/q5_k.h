#pragma once

#include "formats/types/q4_k.h"

namespace bitmill::types {

// Q4_K with a fifth bit.
struct Q5K {
  static constexpr const char* kName = "Q5_K";
  static constexpr int kGgufType = 13;
  static constexpr int kBytes = 176;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 32,
                                  .levels = {0, 31},
                                  .group_scales = {0, 63},
                                  .group_offsets = {0, 63}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    Q4K::header(io, block);
    io.template planes<256, Bits{4, 1}, 32>(block.levels.data());
    io.template planes<256, Bits{0, 4}, 32>(block.levels.data());
  }
};

}  // namespace bitmill::types
