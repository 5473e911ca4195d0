#include "methods/error_feedback.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Feedback pushes targets outward, and scales that least squares has shrunk would clip them.
// Measured: 2% to 6% less KL. Without feedback it does harm.
constexpr float kRestoredGain = 1;

// Fills `slab` too.
void fit_scales(const Grid& grid, const Factor& factor, ConstMatrixView rows, MatrixView slab,
                Codes& codes) {
  const Index block = grid.format().reach_in(rows.cols);
  for (Index col = 0; col < rows.cols; col += block) {
    make_slab(rows.col_range(col, block), slab[col]);
    grid.fit(col, slab[col], &factor.weights[col], kRestoredGain, codes);
  }
}

// Rounds the places of one slab, from the last to the first.
class Sweep {
 public:
  Sweep(const Grid& grid, const Factor& factor, ConstMatrixView slab, MatrixView errors,
        Codes& codes)
      : grid_(grid),
        factor_(factor),
        slab_(slab),
        errors_(errors),
        codes_(codes),
        stretches_{192, grid.tile() == 1 ? 12 : 96, grid.tile()} {}

  // Before a place is rounded its row of `errors_` gathers the pull of later errors; afterwards it
  // holds its own. Working in nested stretches leaves most of the arithmetic to large products.
  void run(Index first, Index count, std::size_t depth = 0) {
    if (depth == stretches_.size()) return round_tile(first, count);
    const Index end = first + count;
    for (Index stop = end; stop > first; stop -= stretches_[depth]) {
      const Index start = std::max(first, stop - stretches_[depth]);
      const ConstMatrixView feedback = factor_.feedback.view().row_range(start, stop - start);
      dense_.multiply(
          errors_.row_range(start, stop - start), depth == 0 ? Update::kReplace : Update::kAdd,
          Strided::of(feedback.col_range(stop, end - stop)), errors_.row_range(stop, end - stop));
      run(start, stop - start, depth + 1);
    }
  }

 private:
  void round_tile(Index place, Index tile) {
    const Index col = factor_.order[place];
    const float* __restrict values = slab_[col];
    float* __restrict errors = errors_[place];
    thread_local float targets[kLargestTile * kSlabRows];
    float rounded[kLargestTile * kSlabRows];
    for (Index first = 0; first < tile * kSlabRows; first += kSlabRows) {
      for (Index row = 0; row < kSlabRows; ++row)
        targets[first + row] = values[first + row] + errors[first + row];
    }
    grid_.round(col, targets, &factor_.weights[col], codes_, rounded);
    for (Index first = 0; first < tile * kSlabRows; first += kSlabRows) {
      for (Index row = 0; row < kSlabRows; ++row)
        errors[first + row] = values[first + row] - rounded[first + row];
    }
  }

  const DenseKernels& dense_ = dispatch<DenseKernels>();
  const Grid& grid_;
  const Factor& factor_;
  ConstMatrixView slab_;
  MatrixView errors_;
  Codes& codes_;
  std::array<Index, 3> stretches_;
};

}  // namespace

std::unique_ptr<ErrorFeedback> ErrorFeedback::make(ConstMatrixView hessian, Damping damping,
                                                   std::span<const float> importance,
                                                   const std::set<Index>& tiles) {
  std::unique_ptr<ErrorFeedback> method(new ErrorFeedback);
  for (const Index tile : tiles) {
    std::optional<Factor> factor = make_factor(hessian, damping, {tile}, importance);
    if (!factor) return nullptr;
    method->factors_[tile] = std::move(*factor);
  }
  return method;
}

Index ErrorFeedback::rows_at_once(const Grid& grid) const {
  constexpr Index kWeightsAtOnce = Index{1} << 26;
  const Factor& factor = factors_.at(grid.tile());
  if (factor.accelerator == nullptr) return kSlabRows;
  return round_up(ceil_div(kWeightsAtOnce, std::ssize(factor.order)), 2 * kSlabRows);
}

// The accelerator does the sweep, which is nearly all the arithmetic. Scales are fitted and codes
// packed here, so that what a format is stays in one place.
void ErrorFeedback::quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const {
  const Factor& factor = factors_.at(grid.tile());
  if (factor.accelerator == nullptr) return SlabRounding::quantize(grid, rows, bytes);
  const Format& format = grid.format();
  const Index slabs = ceil_div(rows.rows, kSlabRows);
  const Index groups = rows.cols / format.layout.group;
  // Kept from call to call, because fresh pages cost more than the work.
  thread_local std::vector<Codes> kept_codes;
  thread_local std::array<Buffer<float>, 3> storage;
  std::vector<Codes>& codes = kept_codes;  // This thread's, in the tasks too.
  codes.resize(std::max<std::size_t>(codes.size(), slabs));
  const auto slabs_of = [&](Buffer<float>& buffer, Index length) {
    return MatrixView(buffer.at_least(slabs * length * kSlabRows), slabs, length * kSlabRows);
  };
  const MatrixView values = slabs_of(storage[0], rows.cols);
  const MatrixView scales = slabs_of(storage[1], groups);
  const MatrixView offsets = slabs_of(storage[2], groups);
  parallel_ranges(rows.rows, kSlabRows, [&](Index first, Index count) {
    const Index i = first / kSlabRows;
    codes[i].reshape(format.layout, rows.cols);
    fit_scales(grid, factor, rows.row_range(first, count), {values[i], rows.cols, kSlabRows},
               codes[i]);
    grid.place_groups(codes[i], scales[i], offsets[i]);
  });
  factor.accelerator->feed_back(
      {factor.feedback.view(), factor.order, format.layout, values, scales, offsets});
  parallel_ranges(rows.rows, kSlabRows, [&](Index first, Index count) {
    const Index i = first / kSlabRows;
    float rounded[kSlabRows];
    for (Index col = 0; col < rows.cols; ++col) {
      grid.round(col, values[i] + col * kSlabRows, &factor.weights[col], codes[i], rounded);
    }
    grid.pack(codes[i], count, bytes + first * format.bytes_for(rows.cols));
  });
}

void ErrorFeedback::choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const {
  thread_local Buffer<float> slab_storage;
  thread_local Buffer<float> error_storage;
  const MatrixView slab(slab_storage.at_least(rows.cols * kSlabRows), rows.cols, kSlabRows);
  const MatrixView errors(error_storage.at_least(rows.cols * kSlabRows), rows.cols, kSlabRows);
  const Factor& factor = factors_.at(grid.tile());
  fit_scales(grid, factor, rows, slab, codes);
  Sweep(grid, factor, slab, errors, codes).run(0, rows.cols);
}

}  // namespace bitmill
