#include "methods/statistics.h"

#include <cmath>

#include "base/parallel.h"
#include "simd/isa.h"

namespace bitmill {

ConstMatrixView weigh_rows(ConstMatrixView values, std::span<const float> weights, Matrix& result) {
  result.reshape(values.rows, values.cols);
  parallel_ranges(values.rows, 16, [&](Index first, Index count) {
    for (Index row = first; row < first + count; ++row) {
      dispatch<RowKernels>().scale(result.view().row(row), values[row], std::sqrt(weights[row]));
    }
  });
  return result.view();
}

InputStatistics::InputStatistics(Index cols, Detail detail, std::span<const float> weights)
    : squares_(cols, *device_), weights_(weights) {
  if (detail == Detail::kProducts) products_.reshape(cols, cols);
}

void InputStatistics::add(ConstMatrixView input) {
  if (!weights_.empty()) {
    const std::span weights = weights_.subspan(tokens_, input.rows);
    if (device_->accelerator() == nullptr) {
      input = weigh_rows(input, weights, weighed_);
    } else {
      weighed_.reshape(input.rows, input.cols);
      placed_.reshape(input.rows, input.cols);
      device_->copy(input, weighed_.view());
      device_->copy(weigh_rows(weighed_.view(), weights, weighed_), placed_.view());
      input = placed_.view();
    }
  }
  device_->add_squares(input, squares_.data());
  if (has_products()) device_->add_products(input, products_.view());
  tokens_ += input.rows;
}

std::vector<float> InputStatistics::importance() const {
  std::vector<float> means;
  means.reserve(squares_.size());
  for (const double sum : device_->download(squares_)) {
    means.push_back(static_cast<float>(sum / static_cast<double>(std::max<Index>(tokens_, 1))));
  }
  return means;
}

}  // namespace bitmill
