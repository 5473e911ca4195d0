#include "methods/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "methods/cholesky.h"
#include "simd/isa.h"

namespace bitmill {
inline float knob(const char* name, float fallback) {
  const char* v = getenv(name);
  return v ? atof(v) : fallback;
}
namespace {

std::vector<float> damped_diagonal(const Matrix& hessian, Damping damping,
                                   std::span<const float> importance) {
  std::vector<float> diagonal(hessian.rows());
  for (Index i = 0; i < hessian.rows(); ++i) diagonal[i] = hessian[i][i];
  std::vector<float> sorted = diagonal;
  std::sort(sorted.begin(), sorted.end());
  const auto mean = static_cast<float>(std::accumulate(sorted.begin(), sorted.end(), 0.0) /
                                       static_cast<double>(sorted.size()));
  // The last term serves a Hessian of which most is zero.
  const float floor =
      damping.of_mean * mean + damping.of_median * sorted[sorted.size() / 2] + 1e-7F * mean;
  const double other_mean = std::accumulate(importance.begin(), importance.end(), 0.0) /
                            static_cast<double>(sorted.size());
  for (std::size_t i = 0; i < diagonal.size(); ++i) {
    const float itself =
        other_mean > 0 ? static_cast<float>(importance[i] / other_mean) * mean : diagonal[i];
    diagonal[i] += damping.of_itself * itself + floor;
  }
  return diagonal;
}

// Rounds the places of one slab, from the last to the first.
class Sweep {
 public:
  Sweep(const Grid& grid, ConstMatrixView feedback, const std::vector<Index>& order,
        ConstMatrixView slab, MatrixView errors, Codes& codes)
      : grid_(grid),
        feedback_(feedback),
        order_(order),
        slab_(slab),
        errors_(errors),
        codes_(codes) {}

  // Before a place is rounded its row of `errors_` gathers the pull of later errors; afterwards it
  // holds its own. Working in nested stretches leaves most of the arithmetic to large products.
  void run(Index first, Index count, std::size_t depth = 0) {
    constexpr std::array<Index, 3> kStretches{192, 12, 1};
    if (depth == kStretches.size()) return round_place(first);
    const Index end = first + count;
    for (Index stop = end; stop > first; stop -= kStretches[depth]) {
      const Index start = std::max(first, stop - kStretches[depth]);
      dense_.multiply(
          errors_.row_range(start, stop - start), depth == 0 ? Update::kReplace : Update::kAdd,
          Strided::of(feedback_.row_range(start, stop - start).col_range(stop, end - stop)),
          errors_.row_range(stop, end - stop));
      run(start, stop - start, depth + 1);
    }
  }

 private:
  void round_place(Index place) {
    const float* values = slab_[order_[place]];
    float* errors = errors_[place];
    float targets[kSlabRows];
    float rounded[kSlabRows];
    for (Index row = 0; row < kSlabRows; ++row) targets[row] = values[row] + errors[row];
    grid_.round(order_[place], targets, codes_, rounded);
    for (Index row = 0; row < kSlabRows; ++row) rounded[row] = values[row] - rounded[row];
    std::copy_n(rounded, kSlabRows, errors);
  }

  const DenseKernels& dense_ = dispatch<DenseKernels>();
  const Grid& grid_;
  ConstMatrixView feedback_;
  const std::vector<Index>& order_;
  ConstMatrixView slab_;
  MatrixView errors_;
  Codes& codes_;
};

}  // namespace

std::unique_ptr<ErrorFeedback> ErrorFeedback::make(const Matrix& hessian, Damping damping,
                                                   std::span<const float> importance) {
  for (Index i = 0; i < hessian.rows(); ++i) {
    if (!std::isfinite(hessian[i][i])) return nullptr;
  }
  std::unique_ptr<ErrorFeedback> method(new ErrorFeedback);
  for (const float more : {0.0F, 0.1F, 1.0F}) {
    damping.of_itself += more;
    if (method->factor(hessian, damped_diagonal(hessian, damping, importance))) return method;
  }
  return nullptr;
}

bool ErrorFeedback::factor(const Matrix& hessian, const std::vector<float>& diagonal) {
  const Index size = hessian.rows();
  order_.resize(size);
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(),
                   [&](Index a, Index b) { return diagonal[a] < diagonal[b]; });
  feedback_.reshape(size, size);
  // Whole rows of the Hessian are assembled a few at a time, so that its columns are read in lines.
  std::vector<Index> place_of(size);
  for (Index place = 0; place < size; ++place) place_of[order_[place]] = place;
  constexpr Index kRowsAtOnce = 16;
  parallel_ranges(size, kRowsAtOnce, [&](Index first, Index count) {
    thread_local Matrix whole;
    whole.reshape(kRowsAtOnce, size);
    for (Index col = 0; col < first + count; ++col) {
      for (Index i = 0; i < count; ++i) whole[i][col] = hessian[col][first + i];
    }
    for (Index row = first; row < first + count; ++row) {
      float* source = whole[row - first];
      std::copy(hessian[row] + row, hessian[row] + size, source + row);
      source[row] = diagonal[row];
      float* target = feedback_[place_of[row]];
      for (Index place = place_of[row]; place < size; ++place)
        target[place] = source[order_[place]];
    }
  });
  if (!factor_cholesky(feedback_)) return false;

  weights_.resize(size);
  const float mix = knob("MIX", 0);
  parallel_ranges(size, kRowsAtOnce, [&](Index first, Index count) {
    for (Index place = first; place < first + count; ++place) {
      float* row = feedback_[place];
      weights_[order_[place]] = std::pow(
          std::pow(row[place] * row[place], 1 - mix) * std::pow(diagonal[order_[place]], mix),
          knob("GPOW", 1));
      const float inverse = 1 / row[place];
      for (Index later = place; later < size; ++later) row[later] *= inverse;
    }
  });
  return true;
}

void ErrorFeedback::choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const {
  thread_local Buffer<float> slab_storage;
  thread_local Buffer<float> error_storage;
  const MatrixView slab(slab_storage.at_least(rows.cols * kSlabRows), rows.cols, kSlabRows);
  const MatrixView errors(error_storage.at_least(rows.cols * kSlabRows), rows.cols, kSlabRows);
  const Index block = grid.format().block_size;
  for (Index col = 0; col < rows.cols; col += block) {
    make_slab(rows.col_range(col, block), slab[col]);
    grid.fit(col, slab[col], &weights_[col], codes);
  }
  Sweep(grid, feedback_.view(), order_, slab, errors, codes).run(0, rows.cols);
}

}  // namespace bitmill
