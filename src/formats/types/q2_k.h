#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 2-bit levels; a 4-bit scale and offset for each 16.
struct Q2K {
  static constexpr const char* kName = "Q2_K";
  static constexpr int kGgufType = 10;
  static constexpr int kBytes = 84;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 16,
                                  .levels = {0, 3},
                                  .group_scales = {0, 15},
                                  .group_offsets = {0, 15}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.template at<16, Bits{0, 4}>(block.group_scales.data(), 0, 0);
    io.template at<16, Bits{0, 4}>(block.group_offsets.data(), 0, 4);
    io.skip(16);
    io.template planes<256, Bits{0, 2}, 32>(block.levels.data());
    io.half(block.scale);
    io.half(block.offset);
  }
};

}  // namespace bitmill::types
