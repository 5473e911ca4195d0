#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 4-bit levels above a stored minimum, which is the offset negated.
struct Q41 {
  static constexpr const char* kName = "Q4_1";
  static constexpr int kGgufType = 3;
  static constexpr int kBytes = 20;
  static constexpr Layout kLayout{
      .block = 32, .group = 32, .levels = {0, 15}, .group_offsets = {1, 1}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.half(block.offset, -1);
    io.template planes<32, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
