#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 3-bit levels; a signed 6-bit scale for each 16.
struct Q3K {
  static constexpr const char* kName = "Q3_K";
  static constexpr int kGgufType = 11;
  static constexpr int kBytes = 110;
  static constexpr Layout kLayout{
      .block = 256, .group = 16, .levels = {-4, 3}, .group_scales = {-32, 31}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.template planes<256, Bits{2, 1}, 32>(block.levels.data());
    io.template planes<256, Bits{0, 2}, 32>(block.levels.data());
    io.template planes<16, Bits{0, 4}, 8>(block.group_scales.data());
    io.template planes<16, Bits{4, 2}, 4>(block.group_scales.data());
    io.half(block.scale);
  }
};

}  // namespace bitmill::types
