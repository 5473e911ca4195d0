#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// E2M1 floats, here doubled, under a power of two.
struct Mxfp4 {
  static constexpr const char* kName = "MXFP4";
  static constexpr int kGgufType = 39;
  static constexpr int kBytes = 17;
  static constexpr Layout kLayout{
      .block = 32,
      .group = 32,
      .levels = {0, 15},
      .scaling = Scaling::kPowerOfTwo,
      .table = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    int exponent = Packing ? std::clamp(std::ilogb(block.scale), -128, 127) + 128 : 0;
    io.template bits<Bits{0, 8}>(exponent);
    block.scale = std::bit_cast<float>(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
    io.template planes<32, Bits{0, 4}, 16>(block.levels.data());
  }
};

}  // namespace bitmill::types
