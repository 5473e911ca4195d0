#pragma once

#include "formats/types/mxfp4.h"

namespace bitmill::types {

// E2M1 floats, under an E4M3 scale for each 16.
struct Nvfp4 {
  static constexpr const char* kName = "NVFP4";
  static constexpr int kGgufType = 40;
  static constexpr int kBytes = 36;
  static constexpr Layout kLayout{.block = 64,
                                  .group = 16,
                                  .levels = {0, 15},
                                  .group_scales = {0, 126},
                                  .scaling = Scaling::kFloat8Groups,
                                  .halvings = 1,
                                  .table = Mxfp4::kLayout.table};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    // Readers take the byte that means NaN as zero, and otherwise ignore the sign bit.
    constexpr std::uint8_t kNan = 0x7F;
    for (Index group = 0; group < 4; ++group) {
      std::uint8_t byte = block.group_scales[group] == kNan ? 0xFF : block.group_scales[group];
      io.template bits<Bits{0, 8}>(byte);
      block.group_scales[group] = static_cast<std::int8_t>(byte == kNan ? 0 : byte & 0x7F);
    }
    block.scale = 1;
    io.template planes<64, Bits{0, 4}, 8>(block.levels.data());
  }
};

// Not a file type: the same under the scale that a compressed-tensors matrix has for all its
// blocks.
struct ScaledNvfp4 {
  static constexpr const char* kName = "NVFP4";
  static constexpr int kGgufType = -4;
  static constexpr int kBytes = Nvfp4::kBytes + 4;
  static constexpr Layout kLayout = [] {
    Layout layout = Nvfp4::kLayout;
    layout.has_float_scale = true;
    return layout;
  }();

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    const float scale = Packing ? block.scale : 0;
    Nvfp4::fields(io, block);
    if constexpr (Packing) {
      write_as(io.position(), scale);
    } else {
      block.scale = read_as<float>(io.position());
    }
  }
};

}  // namespace bitmill::types
