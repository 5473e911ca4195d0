#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Signs alone.
struct Q10 {
  static constexpr const char* kName = "Q1_0";
  static constexpr int kGgufType = 41;
  static constexpr int kBytes = 18;
  static constexpr Layout kLayout{.block = 128, .group = 128, .levels = {0, 1}, .table = {-1, 1}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template bitmap<128, 0>(block.levels.data());
  }
};

}  // namespace bitmill::types
