#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 4-bit levels; a 6-bit scale and offset for each 32.
struct Q4K {
  static constexpr const char* kName = "Q4_K";
  static constexpr int kGgufType = 12;
  static constexpr int kBytes = 144;
  static constexpr Layout kLayout{.block = 256,
                                  .group = 32,
                                  .levels = {0, 15},
                                  .group_scales = {0, 63},
                                  .group_offsets = {0, 63}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    header(io, block);
    io.template planes<256, Bits{0, 4}, 32>(block.levels.data());
  }

  // The last four scales and offsets keep their top bits above the first four's.
  template <bool Packing>
  static void header(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.half(block.offset);
    io.template at<4, Bits{0, 6}>(block.group_scales.data(), 0, 0);
    io.template at<4, Bits{4, 2}>(block.group_scales.data() + 4, 0, 6);
    io.template at<4, Bits{0, 4}>(block.group_scales.data() + 4, 8, 0);
    io.template at<4, Bits{0, 6}>(block.group_offsets.data(), 4, 0);
    io.template at<4, Bits{4, 2}>(block.group_offsets.data() + 4, 4, 6);
    io.template at<4, Bits{0, 4}>(block.group_offsets.data() + 4, 8, 4);
    io.skip(12);
  }
};

}  // namespace bitmill::types
