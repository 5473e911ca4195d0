#pragma once

#include <vector>

#include "methods/statistics.h"

namespace bitmill {

// The linear function of an input that best predicts by how much some values miss those wanted.
// Views are on the active device, and have a row for each token.
class Correction {
 public:
  // Of inputs with `cols` columns, and values with `rows`.
  Correction(Index cols, Index rows, std::span<const float> token_weights);

  // For each batch, these two and then `add`. Each copies what it is given.
  void note_input(ConstMatrixView input);
  void note_wanted(ConstMatrixView wanted);
  void add(ConstMatrixView reached);

  // Those of the input alone.
  ConstMatrixView hessian() const;
  std::vector<float> importance() const;

  // The function, as a matrix on the host. It is zero if the Hessian cannot be factored.
  Matrix solve() const;

 private:
  Device& device_ = active_device();
  Index cols_;
  Index rows_;
  // Of each token's input and miss side by side, which holds their products too.
  InputStatistics statistics_;
  Matrix joined_{device_};
};

}  // namespace bitmill
