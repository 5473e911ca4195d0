#pragma once

#include "base/matrix.h"

namespace bitmill {

enum class Update { kReplace, kAdd, kSubtract };

// A matrix that may be stored by rows or by columns.
struct Strided {
  const float* data;
  Index row_stride;
  Index col_stride;

  static Strided of(ConstMatrixView view) { return {view.data, view.stride, 1}; }
  static Strided transpose_of(ConstMatrixView view) { return {view.data, 1, view.stride}; }
};

enum class Precision {
  kFloat,
  // Inputs may be rounded to BF16, where that is faster. Sums are floats all the same.
  kBFloat16,
};

// Products of float matrices, through `dispatch<DenseKernels>()`. Results are written in whole
// vectors: rows of `c` and `b` must have room up to a multiple of 16 columns, as a Matrix's do.
struct DenseKernels {
  // Updates c with a times b, on the calling thread.
  void (*multiply)(MatrixView c, Update update, Strided a, ConstMatrixView b);
  // Updates the upper triangle of c with that of x's transpose times x, on all threads. `c` may be
  // only the first rows. What lies below the diagonal is left undefined.
  void (*gram)(MatrixView c, Update update, ConstMatrixView x, Precision precision);
};

}  // namespace bitmill
