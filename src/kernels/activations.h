#pragma once

#include <span>

#include "kernels/product.h"

namespace bitmill {

// The steps on single rows that a product cannot do as it finishes, on the processor, through
// `dispatch<ActivationKernels>()`.
struct ActivationKernels {
  // out = f(gates) * values, where f is kSilu or kGelu. Any of the rows may be the same.
  void (*gate)(Finish activation, std::span<float> out, const float* gates, const float* values);
  // values *= 1 / (1 + exp(-gates)).
  void (*gate_by_sigmoid)(std::span<float> values, const float* gates);
  // Each x becomes cap * tanh(x / cap).
  void (*soft_cap)(std::span<float> values, float cap);
};

}  // namespace bitmill
