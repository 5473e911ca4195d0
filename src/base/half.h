#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace bitmill {

inline constexpr float kLargestHalf = 65504.0F;

// IEEE binary16. Conversions round to nearest, ties to even.
struct Half {
  std::uint16_t bits;

  static Half from(float value) {
    const auto sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000;
    const float size = std::fabs(value);
    const auto size_bits = std::bit_cast<std::uint32_t>(size);
    std::uint32_t rounded = 0;
    if (!(size < 65520.0F)) {
      rounded = std::isnan(size) ? 0x7E00 : 0x7C00;
    } else if (size < 0x1p-14F) {
      // The floats above one half are spaced as the subnormals are, so the addition rounds.
      rounded = std::bit_cast<std::uint32_t>(size + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    } else {
      rounded = (size_bits - (112U << 23) + 0xFFF + ((size_bits >> 13) & 1)) >> 13;
    }
    return {static_cast<std::uint16_t>(sign | rounded)};
  }

  float value() const {
    const std::uint32_t size = bits & 0x7FFFU;
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    std::uint32_t wide = (size << 13) + (size >= 0x7C00 ? 224U << 23 : 112U << 23);
    if (size < 0x400) wide = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return std::bit_cast<float>(wide | sign);
  }
};

// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const auto rounded = std::isnan(value) ? wide | 0x400000 : wide + 0x7FFF + ((wide >> 16) & 1);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  }

  float value() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace bitmill
