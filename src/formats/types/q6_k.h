#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 6-bit levels; a signed 8-bit scale for each 16.
struct Q6K {
  static constexpr const char* kName = "Q6_K";
  static constexpr int kGgufType = 14;
  static constexpr int kBytes = 210;
  static constexpr Layout kLayout{
      .block = 256, .group = 16, .levels = {-32, 31}, .group_scales = {-128, 127}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.template planes<256, Bits{0, 4}, 64>(block.levels.data());
    io.template planes<256, Bits{4, 2}, 32>(block.levels.data());
    io.template signed_bytes<16>(block.group_scales.data(), kLayout.group_scales.lowest);
    io.half(block.scale);
  }
};

}  // namespace bitmill::types
