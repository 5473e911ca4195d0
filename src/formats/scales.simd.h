#pragma once

#include "formats/block.h"
#include "simd/simd.h"

// What a Layout's small integers stand for, a vector at a time.
namespace bitmill::BITMILL_ISA {

using namespace simd;

// An E4M3 code, shifted into a float's place, lacks this much in its exponent.
inline constexpr std::int32_t kFloat8Bias = 120 << 23;

// What a group's integer multiplies the block's scale by.
BITMILL_INLINE Floats multiplier_of(Scaling scaling, Floats integer) {
  if (scaling == Scaling::kOddGroups) return integer + integer + 1;
  if (scaling != Scaling::kFloat8Groups) return integer;
  return integer < 8 ? integer * 0x1p-9F : as<Floats>((round_to_ints(integer) << 20) + kFloat8Bias);
}

// The reverse, before any rounding.
BITMILL_INLINE Floats integer_for(Scaling scaling, Floats multiplier) {
  if (scaling == Scaling::kOddGroups) return (multiplier - 1) / 2;
  if (scaling != Scaling::kFloat8Groups) return multiplier;
  const Floats normal = to_floats(as<Ints>(abs(multiplier)) - kFloat8Bias) * 0x1p-20F;
  return multiplier < 0x1p-6F ? multiplier * 0x1p9F : normal;
}

// The nearest of the small floats that have `Mantissa` bits, ties to even.
template <int Mantissa>
BITMILL_INLINE Floats round_to_small_float(Floats value, float least_normal, float largest) {
  const Floats size = min(abs(value), broadcast(largest));
  const Floats power = max(as<Floats>(as<Words>(size) & 0x7F800000U), broadcast(least_normal));
  const Floats rounder = power * static_cast<float>(1 << (23 - Mantissa));
  return as<Floats>(as<Words>(size + rounder - rounder) | (as<Words>(value) & 0x80000000U));
}
BITMILL_INLINE Floats round_to_e4m3(Floats value) {
  return round_to_small_float<3>(value, 0x1p-6F, kLargestE4m3);
}
BITMILL_INLINE Floats round_to_e2m1(Floats value) {
  return round_to_small_float<1>(value, 1, kLargestE2m1);
}

// Between an E4M3 float and its byte, read as signed.
BITMILL_INLINE Floats e4m3_of(Ints byte) {
  const Floats size = multiplier_of(Scaling::kFloat8Groups, to_floats(byte & 0x7F));
  return byte < 0 ? -size : size;
}
BITMILL_INLINE Ints byte_of_e4m3(Floats value) {
  const Ints size = round_to_ints(integer_for(Scaling::kFloat8Groups, abs(value)));
  return value < 0 ? size - 128 : size;
}

// A Layout's table, as floats.
struct LevelValues {
  float values[16];

  explicit LevelValues(const Layout& layout) {
    for (int i = 0; i < 16; i += kLanes) store(values + i, to_floats(load_bytes(&layout.table[i])));
  }
  BITMILL_INLINE Floats of(Ints levels) const { return look_up(values, levels); }
};

}  // namespace bitmill::BITMILL_ISA
