#pragma once

#include <span>

#include "base/matrix.h"

namespace bitmill {

// RMSNorm, or LayerNorm if `centred`. One with no weights is absent.
struct Norm {
  Buffer<float> weights;
  Buffer<float> biases;  // May be empty.
  float epsilon = 0;
  bool centred = false;

  bool present() const { return !weights.empty(); }
};

// Operations on single rows of activations or logits, through `dispatch<RowKernels>()`.
struct RowKernels {
  // `in` and `out` may be the same.
  void (*normalize)(const Norm& norm, const float* in, float* out);
  float (*dot)(std::span<const float> a, const float* b);
  // The largest size of a value.
  float (*peak)(std::span<const float> values);
  // In these three, any of the rows may be the same. out = a * a_factor + b * b_factor:
  void (*combine)(std::span<float> out, const float* a, float a_factor, const float* b,
                  float b_factor);
  // out = a * b, and out += a * b:
  void (*multiply)(std::span<float> out, const float* a, const float* b);
  void (*add_products)(std::span<float> out, const float* a, const float* b);
  // Turns logits into log-probabilities, and returns the place of the first largest. If a logit is
  // NaN or infinitely large, they all become NaN.
  Index (*log_softmax)(std::span<float> logits);
  // KL(p, q), from log-probabilities.
  float (*divergence)(std::span<const float> log_p, const float* log_q);
  // Turns each value into exp(value * factor).
  void (*exponentiate)(std::span<float> values, float factor);

  void scale(std::span<float> out, const float* in, float factor) const {
    combine(out, in, factor, in, 0);
  }
};

}  // namespace bitmill
