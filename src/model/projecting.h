#pragma once

#include "kernels/device.h"
#include "model/layer.h"

// How a projection's matrices are multiplied, once its input is ready but for `norm`.
namespace bitmill {

// Their outputs lie side by side in `out`.
void multiply_all(Device& device, const Projection& projection, ConstMatrixView input,
                  const Norm* norm, MatrixView out, Finish finish);

// The first half of a feed-forward block. Returns the activations, which are in `scratch`.
ConstMatrixView multiply_and_activate(Device& device, const Projection& projection,
                                      ConstMatrixView input, const Norm* norm, FeedForward kind,
                                      Matrix& scratch);

inline Finish activation_of(FeedForward kind) {
  return kind == FeedForward::kGatedSilu ? Finish::kSilu : Finish::kGelu;
}

}  // namespace bitmill
