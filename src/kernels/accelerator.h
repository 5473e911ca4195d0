#pragma once

#include <numeric>

#include "kernels/dense.h"
#include "kernels/device.h"
#include "kernels/limits.h"

namespace bitmill {

// Error feedback for some rows, on a grid that rounds one column at a time. The last three are in
// the host's memory, with a row for each slab and no gaps: `values` by column, the others by group.
struct Feedback {
  ConstMatrixView factor;  // From `Accelerator::factor`, with this order.
  std::span<const Index> order;
  Layout layout;
  MatrixView values;  // Replaced by those that they round to.
  ConstMatrixView scales;
  ConstMatrixView offsets;
};

// A device with memory of its own. It also does the jobs for which the processor has other means.
class Accelerator : public Device {
 public:
  Accelerator* accelerator() final { return this; }

  // Stores or adds the listed rows of a matrix. The list is in the host's memory.
  virtual void look_up(const Weights& table, std::span<const Token> rows, MatrixView out,
                       Finish finish) = 0;

  // All of a matrix, as floats on the device.
  Matrix expand(const Weights& weights) {
    std::vector<Token> rows(weights.rows());
    std::iota(rows.begin(), rows.end(), 0);
    Matrix floats(weights.rows(), weights.cols(), *this);
    look_up(weights, rows, floats.view(), Finish::kStore);
    return floats;
  }

  // Updates c with a times b, whose values may be rounded to 10 bits of mantissa.
  virtual void multiply_floats(MatrixView c, Update update, ConstMatrixView a,
                               ConstMatrixView b) = 0;

  // Makes `result` the Cholesky factor of a Hessian with a new diagonal, in a new order: the column
  // at each place. Both matrices are upper triangles on the device. False if there is no factor.
  virtual bool factor(ConstMatrixView hessian, std::span<const float> diagonal,
                      std::span<const Index> order, MatrixView result) = 0;
  // Replaces `right` with the X for which R' R X equals it.
  virtual void solve(ConstMatrixView r, MatrixView right) = 0;
  // Rounds the places from the last to the first.
  virtual void feed_back(const Feedback& problem) = 0;

  // Reading is timed on the given matrices.
  virtual MachineLimits measure_limits(std::span<const Weights* const> matrices) = 0;
};

}  // namespace bitmill
