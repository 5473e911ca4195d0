#include "formats/input_rounding.h"

#include <algorithm>
#include <cmath>

#include "formats/scales.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

struct InputGrid {
  float scale;
  float zero = 0;
};

InputGrid input_grid(const InputRounding& rounding, std::span<const float> values) {
  using enum InputRounding::Scale;
  if (rounding.scale == kFixed) return {rounding.factor};
  const auto steps = static_cast<float>((1 << rounding.bits) - 1);
  if (rounding.scale == kRange) {
    const auto [low, high] = std::ranges::minmax(values);
    const float scale = (std::max(high, 0.0F) - std::min(low, 0.0F)) / steps;
    return {scale, scale > 0 ? std::rint(-(steps + 1) / 2 - std::min(low, 0.0F) / scale) : 0};
  }
  const float peak = largest_size(values.data(), std::ssize(values));
  if (rounding.levels == InputRounding::Levels::kIntegers) return {peak / (steps / 2)};
  const float largest = rounding.bits == 8 ? kLargestE4m3 : kLargestE2m1;
  if (rounding.scale == kPeak) return {peak / largest};
  if (rounding.scale == kFloat8) {
    return {round_to_e4m3(broadcast(rounding.factor * (peak / largest)))[0] / rounding.factor};
  }
  // The peak is first rounded to one bit of mantissa.
  const std::uint32_t power = (std::bit_cast<std::uint32_t>(peak) + (1U << 21)) & 0x7F800000U;
  return {std::ldexp(std::bit_cast<float>(power), -std::ilogb(largest))};
}

void round_inputs(const InputRounding& rounding, std::span<float> values) {
  const Index group = rounding.group > 0 ? rounding.group : std::ssize(values);
  const Floats half = broadcast(static_cast<float>(1 << (rounding.bits - 1)));
  for (Index first = 0; first < std::ssize(values); first += group) {
    const std::span part = values.subspan(first, std::min(group, std::ssize(values) - first));
    const InputGrid grid = input_grid(rounding, part);
    if (grid.scale == 0) {
      std::ranges::fill(part, 0.0F);
      continue;
    }
    each_vector(std::ssize(part), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
      Floats x = load_some(&part[i], left) / grid.scale;
      if (rounding.levels == InputRounding::Levels::kIntegers) {
        x = round(clamp(x + grid.zero, -half, half - 1)) - grid.zero;
      } else {
        x = rounding.bits == 8 ? round_to_e4m3(x) : round_to_e2m1(x);
      }
      store_some(&part[i], x * grid.scale, left);
    });
  }
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(InputRoundingKernels, round_inputs)
