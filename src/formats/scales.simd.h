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

// A Layout's table, as floats.
struct LevelValues {
  float values[16];

  explicit LevelValues(const Layout& layout) {
    for (int i = 0; i < 16; i += kLanes) store(values + i, to_floats(load_bytes(&layout.table[i])));
  }
  BITMILL_INLINE Floats of(Ints levels) const { return look_up(values, levels); }
};

}  // namespace bitmill::BITMILL_ISA
