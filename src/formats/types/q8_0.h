#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// 8-bit levels. -128 is read, but never written: some runtimes negate levels.
struct Q80 {
  static constexpr const char* kName = "Q8_0";
  static constexpr int kGgufType = 8;
  static constexpr int kBytes = 34;
  static constexpr Layout kLayout{.block = 32, .group = 32, .levels = {-127, 127}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template signed_bytes<32>(block.levels.data(), kLayout.levels.lowest);
  }
};

}  // namespace bitmill::types
