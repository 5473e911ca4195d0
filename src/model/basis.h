#pragma once

#include <vector>

#include "containers/tensor.h"

namespace bitmill {

// A linear map of one axis of a tensor: values are picked, multiplied and then mixed.
struct Basis {
  static constexpr Index kZero = -1;

  std::vector<Index> sources{};  // The old place of each new one, or kZero. Empty for no change.
  std::vector<float> factors{};  // By new place. Empty for ones.
  Index block = 1;               // Of Sylvester's Hadamard matrix.
  // In its place, the share of each old value, by row, in each new one.
  std::shared_ptr<const Matrix> shares{};

  Index size(Index old_size) const { return sources.empty() ? old_size : std::ssize(sources); }
};

// An F32 tensor that is worked out from `tensor` whenever its rows are read. A vector has only
// columns.
Tensor rebased(Tensor tensor, Basis rows, Basis cols);

// The same codes, with each row's scales multiplied by its factor.
Tensor rescaled(Tensor tensor, std::vector<float> factors);
// Whether its scales are floats.
bool can_rescale(const Format& format);

}  // namespace bitmill
