#pragma once

#include <span>

#include "base/matrix.h"
#include "kernels/rows.h"
#include "kernels/weights.h"

namespace bitmill {

// What is done with each result, while it is still in a register.
enum class Finish {
  kStore,
  kAdd,
  kSilu,
  kGelu,
  // Multiplies into what the product before it in the list wrote: a gated feed-forward layer.
  kGate,
};

struct Product {
  const Weights* weights = nullptr;
  const float* bias = nullptr;  // One for each row of the weights, or null.
  MatrixView out;               // A row for each token.
  Finish finish = Finish::kStore;
};

// In one call.
inline constexpr std::size_t kMostProducts = 3;

// Multiplies each row of `input`, normalized first if `norm` is given, by every product's weights.
// Against block formats, activations are rounded to 8 bits with a scale for each block; against
// BF16, to BF16 where the processor multiplies those. Results do not depend on the thread count.
void multiply(ConstMatrixView input, const Norm* norm, std::span<const Product> products);

}  // namespace bitmill
