#pragma once

#include "base/matrix.h"

namespace bitmill {

// Replaces the upper triangle of a symmetric matrix with the R for which it equals R' R, on all
// threads. Returns false, having spoiled the matrix, if it is not safely positive definite. What
// lies below the diagonal is not used, and is left undefined.
bool factor_cholesky(Matrix& matrix);

// Replaces `right` with the X for which R' R X equals it.
void solve_cholesky(ConstMatrixView r, MatrixView right);

}  // namespace bitmill
