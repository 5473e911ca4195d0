#pragma once

#include "formats/fields.h"

// Not file types: how the kernels hold the usual GPTQ, AWQ and compressed-tensors matrices, which
// have 4-bit levels under a scale for each 128.
namespace bitmill::types {

struct Int4 {
  static constexpr const char* kName = "int4";
  static constexpr int kGgufType = -2;
  static constexpr int kBytes = 68;
  static constexpr Layout kLayout{
      .block = 128, .group = 128, .levels = {0, 15}, .group_offsets = {1, 1}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.half(block.offset);
    io.template planes<128, Bits{0, 4}, 64>(block.levels.data());
  }
};

struct SymmetricInt4 {
  static constexpr const char* kName = "symmetric int4";
  static constexpr int kGgufType = -3;
  static constexpr int kBytes = 66;
  static constexpr Layout kLayout{.block = 128, .group = 128, .levels = {-8, 7}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    io.half(block.scale);
    io.template planes<128, Bits{0, 4}, 64>(block.levels.data());
  }
};

}  // namespace bitmill::types
