#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Q4_1 with a fifth bit.
struct Q51 {
  static constexpr const char* kName = "Q5_1";
  static constexpr int kGgufType = 7;
  static constexpr int kBytes = 24;
  static constexpr Layout kLayout{
      .block = 32, .group = 32, .levels = {0, 31}, .group_offsets = {1, 1}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.half(block.offset, -1);
    io.template bitmap<32, 4>(block.levels.data());
    io.template planes<32, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
