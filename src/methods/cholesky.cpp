#include "methods/cholesky.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

constexpr Index kLeaf = 64;
// Rows within a leaf are brought up to date in sets, which suit the product's tile.
constexpr Index kSet = 6;

// Finishes each row of `strip` in turn, which is a leaf's rows in some of the columns. `corner` is
// the same rows on the diagonal, and `divisor(row)` is asked once that row is up to date.
template <class Divisor>
void substitute(ConstMatrixView corner, MatrixView strip, const Divisor& divisor) {
  const DenseKernels& dense = dispatch<DenseKernels>();
  const auto eliminate = [&](Index row, Index rows, Index from) {
    dense.multiply(strip.row_range(row, rows), Update::kSubtract,
                   Strided::transpose_of(corner.row_range(from, row - from).col_range(row, rows)),
                   strip.row_range(from, row - from));
  };
  for (Index row = 0; row < strip.rows; ++row) {
    const Index set = row / kSet * kSet;
    if (row == set) {
      eliminate(row, std::min(kSet, strip.rows - row), 0);
    } else {
      eliminate(row, 1, set);
    }
    const float factor = 1 / divisor(row);
    for (float& value : strip.row(row)) value *= factor;
  }
}

bool factor_leaf(MatrixView rows) {
  const MatrixView corner = rows.col_range(0, rows.rows);
  bool definite = true;
  substitute(corner, corner, [&](Index row) {
    // Leftovers below the diagonal would grow without bound.
    std::fill_n(corner[row], row, 0.0F);
    const float pivot = corner[row][row];
    definite = definite && pivot > 0 && pivot <= std::numeric_limits<float>::max();
    return definite ? std::sqrt(pivot) : 1;
  });
  if (!definite) return false;
  parallel_ranges(rows.cols - rows.rows, kLeaf, [&](Index first, Index count) {
    substitute(corner, rows.col_range(rows.rows + first, count),
               [&](Index row) { return corner[row][row]; });
  });
  return true;
}

// `rows` starts on the diagonal and reaches the last column. Halving leaves nearly all the
// arithmetic to large symmetric updates.
bool factor_rows(MatrixView rows) {
  if (rows.rows <= kLeaf) return factor_leaf(rows);
  const Index half = round_up(rows.rows / 2, kLeaf);
  if (!factor_rows(rows.row_range(0, half))) return false;
  const MatrixView right = rows.col_range(half, rows.cols - half);
  const MatrixView rest = right.row_range(half, rows.rows - half);
  dispatch<DenseKernels>().gram(rest, Update::kSubtract, right.row_range(0, half),
                                Precision::kFloat);
  return factor_rows(rest);
}

}  // namespace

bool factor_cholesky(Matrix& matrix) { return factor_rows(matrix.view()); }

void solve_cholesky(ConstMatrixView r, MatrixView right) {
  const DenseKernels& dense = dispatch<DenseKernels>();
  const RowKernels& rows = dispatch<RowKernels>();
  parallel_ranges(right.cols, kLeaf, [&](Index first_col, Index cols) {
    thread_local Matrix storage;
    storage.reshape(right.rows, cols);
    const MatrixView x = storage.view();
    for (Index row = 0; row < x.rows; ++row) std::copy_n(right[row] + first_col, cols, x[row]);
    for (Index first = 0; first < x.rows; first += kLeaf) {
      const Index count = std::min(kLeaf, x.rows - first);
      const ConstMatrixView columns = r.col_range(first, count);
      dense.multiply(x.row_range(first, count), Update::kSubtract, Strided::transpose_of(columns),
                     x.row_range(0, first));
      substitute(columns.row_range(first, count), x.row_range(first, count),
                 [&](Index row) { return r[first + row][first + row]; });
    }
    for (Index end = x.rows; end > 0; end -= kLeaf) {
      const Index first = std::max<Index>(0, end - kLeaf);
      dense.multiply(x.row_range(first, end - first), Update::kSubtract,
                     Strided::of(r.row_range(first, end - first).col_range(end, x.rows - end)),
                     x.row_range(end, x.rows - end));
      for (Index row = end - 1; row >= first; --row) {
        dense.multiply(x.row_range(row, 1), Update::kSubtract, {r[row] + row + 1, 0, 1},
                       x.row_range(row + 1, end - row - 1));
        rows.scale(x.row(row), x[row], 1 / r[row][row]);
        std::copy_n(x[row], cols, right[row] + first_col);
      }
    }
  });
}

}  // namespace bitmill
