#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Not a file type: the 8-bit copy that calibration runs on. One scale for 256 values leaves the
// product's inner loop all integer.
struct Draft {
  static constexpr const char* kName = "draft";
  static constexpr int kGgufType = -1;
  static constexpr int kBytes = 258;
  static constexpr Layout kLayout{.block = 256, .group = 256, .levels = {-127, 127}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template signed_bytes<256>(block.levels.data(), kLayout.levels.lowest);
  }
};

}  // namespace bitmill::types
