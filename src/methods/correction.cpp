#include "methods/correction.h"

#include "base/parallel.h"
#include "methods/cholesky.h"
#include "methods/factor.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

constexpr Damping kRidge{.of_median = 0.1F, .of_itself = 0.1F};
// The rest of the answer is particular to the calibration text, and later layers get their turn.
constexpr float kShareTaken = 0.4F;

}  // namespace

Correction::Correction(Index cols, Index rows, std::span<const float> token_weights)
    : cols_(cols),
      rows_(rows),
      statistics_(cols + rows, InputStatistics::Detail::kProducts, token_weights) {}

void Correction::note_input(ConstMatrixView input) {
  joined_.reshape(input.rows, cols_ + rows_);
  device_.copy(input, joined_.view().col_range(0, cols_));
}

void Correction::note_wanted(ConstMatrixView wanted) {
  misses_.reshape(wanted.rows, rows_);
  device_.copy(wanted, misses_.view());
}

void Correction::add(ConstMatrixView reached) {
  reached_.reshape(reached.rows, rows_);
  device_.copy(reached, reached_.view());
  for (Index token = 0; token < reached.rows; ++token) {
    dispatch<RowKernels>().combine(misses_.view().row(token), misses_[token], 1, reached_[token],
                                   -1);
  }
  device_.copy(misses_.view(), joined_.view().col_range(cols_, rows_));
  statistics_.add(joined_.view());
}

ConstMatrixView Correction::hessian() const {
  return statistics_.products().row_range(0, cols_).col_range(0, cols_);
}

std::vector<float> Correction::importance() const {
  std::vector<float> all = statistics_.importance();
  all.resize(cols_);
  return all;
}

Matrix Correction::solve() const {
  Matrix result(rows_, cols_);
  Matrix factor(cols_, cols_);
  device_.copy(hessian(), factor.view());
  std::vector<float> diagonal(cols_);
  for (Index i = 0; i < cols_; ++i) diagonal[i] = factor[i][i];
  diagonal = damped(std::move(diagonal), kRidge);
  for (Index i = 0; i < cols_; ++i) factor[i][i] = diagonal[i];
  if (!factor_cholesky(factor)) return result;

  Matrix transposed(cols_, rows_);
  device_.copy(statistics_.products().row_range(0, cols_).col_range(cols_, rows_),
               transposed.view());
  solve_cholesky(factor.view(), transposed.view());
  parallel_ranges(rows_, 16, [&](Index first, Index count) {
    for (Index col = 0; col < cols_; ++col) {
      for (Index row = first; row < first + count; ++row)
        result[row][col] = kShareTaken * transposed[col][row];
    }
  });
  return result;
}

}  // namespace bitmill
