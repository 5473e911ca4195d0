#include "methods/row_feedback.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Pulls are estimates, far rougher than this.
const Format& pull_format() { return float_format(Storage::kBF16); }

}  // namespace

RowFeedback::RowFeedback(std::span<const Factor> chains, Spill& spill) : spill_(&spill) {
  std::vector<std::byte> pulls;
  for (const Factor& chain : chains) {
    const Index start = std::ssize(order_);
    const Index rows = std::ssize(chain.order);
    for (const Index row : chain.order) order_.push_back(start + row);
    const Index step = tiles(rows).size;
    for (Index first = 0; first < rows; first += step) {
      const Index end = std::min(rows, first + step);
      const Index row_bytes = pull_format().bytes_for(rows - end);
      pulls.resize((end - first) * row_bytes);
      for (Index place = first; place < end; ++place) {
        store_floats(pull_format(), chain.feedback.view().row(place).subspan(end),
                     pulls.data() + (place - first) * row_bytes);
      }
      waves_[first / step].push_back({start + first, end - first, rows - end, spill.put(pulls)});
    }
  }
  std::ranges::reverse(waves_);
}

RowFeedback::RowFeedback(std::span<const Index> saved, const Spill& spill)
    : spill_(&spill), order_(&saved[1], &saved[1] + saved[0]) {
  for (saved = saved.subspan(1 + saved[0]); !saved.empty(); saved = saved.subspan(5)) {
    waves_[saved[0]].push_back({saved[1], saved[2], saved[3], saved[4]});
  }
}

std::vector<Index> RowFeedback::saved() const {
  std::vector<Index> numbers{std::ssize(order_)};
  numbers.insert(numbers.end(), order_.begin(), order_.end());
  for (Index wave = 0; wave < kWaves; ++wave) {
    for (const Part& part : waves_[wave])
      numbers.insert(numbers.end(), {wave, part.first, part.count, part.later, part.pulls});
  }
  return numbers;
}

void RowFeedback::aim(const Part& part, ConstMatrixView matrix, ConstMatrixView errors,
                      MatrixView targets) const {
  std::vector<float> pulls(part.count * part.later);
  std::vector<std::byte> stored(pull_format().bytes_for(std::ssize(pulls)));
  spill_->get(part.pulls, stored);
  dequantize(pull_format(), stored.data(), pulls);
  parallel_ranges(matrix.cols, 128, [&](Index col, Index cols) {
    for (Index i = 0; i < part.count; ++i) {
      std::copy_n(matrix[order_[part.first + i]] + col, cols, targets[i] + col);
    }
    dispatch<DenseKernels>().multiply(
        targets.col_range(col, cols), Update::kAdd, {pulls.data(), part.later, 1},
        errors.row_range(part.first + part.count, part.later).col_range(col, cols));
  });
}

void RowFeedback::quantize(const Rounding& rounding, const Grid& grid, ConstMatrixView matrix,
                           std::byte* bytes) const {
  const Index row_bytes = grid.format().bytes_for(matrix.cols);
  Matrix errors(matrix.rows, matrix.cols);  // By place.
  Matrix targets;
  Buffer<std::byte> rounded;
  for (const std::vector<Part>& wave : waves_) {
    std::vector<Index> places;
    for (const Part& part : wave) {
      for (Index i = 0; i < part.count; ++i) places.push_back(part.first + i);
    }
    if (places.empty()) continue;
    targets.reshape(std::ssize(places), matrix.cols);
    Index first = 0;
    for (const Part& part : wave) {
      aim(part, matrix, errors.view(), targets.view().row_range(first, part.count));
      first += part.count;
    }
    rounding.quantize(grid, targets.view(), rounded.at_least(targets.rows() * row_bytes));
    parallel_for(targets.rows(), [&](Index i) {
      const Index row = order_[places[i]];

      std::copy_n(&rounded[i * row_bytes], row_bytes, bytes + row * row_bytes);
      find_errors(grid.format(), &rounded[i * row_bytes], matrix.row_range(row, 1),
                  errors.view().row_range(places[i], 1));
    });
  }
}

}  // namespace bitmill
