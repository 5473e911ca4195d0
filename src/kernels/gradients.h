#pragma once

#include "kernels/attention.h"
#include "kernels/dense.h"
#include "kernels/product.h"

namespace bitmill {

// A matrix as a file holds it.
struct StoredRows {
  const Format* format;
  const std::byte* bytes;
  Index cols;
};

// The way back through each step of the forward pass, on the processor, through
// `dispatch<GradientKernels>()`. Matrices have a row for each token, and are worked on by all
// threads.
struct GradientKernels {
  // Updates `out`, which has room for whole vectors, with `gradients` times the weights.
  void (*multiply)(ConstMatrixView gradients, StoredRows weights, Update update, MatrixView out);

  // Adds to `in_gradient`.
  void (*normalize)(const Norm& norm, const float* in, const float* out_gradient,
                    float* in_gradient);

  // `raw` is what the feed-forward layer's first matrices gave: if it is twice as wide, a gate's
  // and then the other's. `inner` comes as the gradient of the activation and leaves as the
  // activation itself.
  void (*activate)(Finish finish, ConstMatrixView raw, MatrixView inner, MatrixView raw_gradients);

  // The job has been run, and each of its segments is a whole text. `gradients` gets those of the
  // queries, keys and values, side by side.
  void (*attend)(const Attention& job, ConstMatrixView out_gradients, MatrixView gradients);
};

}  // namespace bitmill
