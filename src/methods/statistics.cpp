#include "methods/statistics.h"

#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {

InputStatistics::InputStatistics(Index cols, Detail detail) : squares_(cols) {
  if (detail == Detail::kProducts) products_.reshape(cols, cols);
}

void InputStatistics::add(ConstMatrixView input) {
  constexpr Index kTaskCols = 512;
  const RowKernels& kernels = dispatch<RowKernels>();
  parallel_ranges(input.cols, kTaskCols, [&](Index first, Index count) {
    float sums[kTaskCols] = {};
    const ConstMatrixView part = input.col_range(first, count);
    for (Index token = 0; token < part.rows; ++token) kernels.add_squares(part.row(token), sums);
    for (Index i = 0; i < count; ++i) squares_[first + i] += sums[i];
  });
  if (has_products()) {
    dispatch<DenseKernels>().gram(products_.view(), Update::kAdd, input, Precision::kBFloat16);
  }
  tokens_ += input.rows;
}

std::vector<float> InputStatistics::importance() const {
  std::vector<float> means;
  means.reserve(squares_.size());
  for (const double sum : squares_) {
    means.push_back(static_cast<float>(sum / static_cast<double>(std::max<Index>(tokens_, 1))));
  }
  return means;
}

}  // namespace bitmill
