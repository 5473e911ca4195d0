#pragma once

#include <span>

#include "base/numbers.h"

namespace bitmill {

// How a checkpoint asks the runtime to round what a matrix multiplies.
struct InputRounding {
  enum class Levels { kNone, kIntegers, kFloats };
  enum class Scale {
    kPeak,        // From the largest value of each group.
    kRange,       // With a zero point, from its two extremes.
    kFixed,       // `factor`, for every value.
    kPowerOfTwo,  // As in MXFP4.
    kFloat8,      // As in NVFP4: an E4M3 float, divided by `factor`.
  };

  Levels levels = Levels::kNone;
  int bits = 0;
  Index group = 0;  // Zero for a whole token.
  Scale scale = Scale::kPeak;
  float factor = 1;

  bool present() const { return levels != Levels::kNone; }
  bool needs_factor() const { return scale == Scale::kFixed || scale == Scale::kFloat8; }
  bool operator==(const InputRounding&) const = default;
};

struct InputRoundingKernels {
  // Replaces one token's values with what they stand for once they are rounded.
  void (*round)(const InputRounding& rounding, std::span<float> values);
};

}  // namespace bitmill
