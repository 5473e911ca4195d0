#include "methods/correction.h"

#include "base/parallel.h"
#include "methods/cholesky.h"
#include "methods/factor.h"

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
  joined_.reshape(wanted.rows, cols_ + rows_);
  device_.copy(wanted, joined_.view().col_range(cols_, rows_));
}

void Correction::add(ConstMatrixView reached) {
  device_.subtract(reached, joined_.view().col_range(cols_, rows_));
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
  const std::vector<float> diagonal = damped(diagonal_of(hessian()), kRidge);
  Matrix factor(cols_, cols_, device_);
  Matrix transposed(cols_, rows_, device_);
  device_.copy(statistics_.products().row_range(0, cols_).col_range(cols_, rows_),
               transposed.view());
  if (Accelerator* accelerator = device_.accelerator()) {
    std::vector<Index> order(cols_);
    std::iota(order.begin(), order.end(), 0);
    if (!accelerator->factor(hessian(), diagonal, order, factor.view())) return result;
    accelerator->solve(factor.view(), transposed.view());
    transposed = accelerator->to_host(std::move(transposed));
  } else {
    device_.copy(hessian(), factor.view());
    for (Index i = 0; i < cols_; ++i) factor[i][i] = diagonal[i];
    if (!factor_cholesky(factor)) return result;
    solve_cholesky(factor.view(), transposed.view());
  }
  parallel_ranges(rows_, 16, [&](Index first, Index count) {
    for (Index col = 0; col < cols_; ++col) {
      for (Index row = first; row < first + count; ++row)
        result[row][col] = kShareTaken * transposed[col][row];
    }
  });
  return result;
}

}  // namespace bitmill
