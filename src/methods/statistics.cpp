#include "methods/statistics.h"

#include <cmath>

#include "base/parallel.h"

namespace bitmill {

ConstMatrixView weigh_rows(Device& device, ConstMatrixView values, std::span<const float> weights,
                           Matrix& result) {
  std::vector<float> roots(weights.size());
  std::ranges::transform(weights, roots.begin(), [](float weight) { return std::sqrt(weight); });
  result.reshape(values.rows, values.cols);
  device.scale_rows(values, roots, result.view());
  return result.view();
}

void raise_peaks(ConstMatrixView values, std::span<float> peaks) {
  for (Index row = 0; row < values.rows; ++row) {
    std::ranges::transform(peaks, values.row(row), peaks.begin(),
                           [](float peak, float value) { return std::max(peak, std::abs(value)); });
  }
}

Matrix mirrored(ConstMatrixView triangle) {
  Matrix whole(triangle.rows, triangle.cols);
  active_device().copy(triangle, whole.view());
  parallel_ranges(whole.rows(), 16, [&](Index first, Index count) {
    for (Index col = 0; col < first + count; ++col) {
      for (Index row = std::max(first, col + 1); row < first + count; ++row)
        whole[row][col] = whole[col][row];
    }
  });
  return whole;
}

InputStatistics::InputStatistics(Index cols, Detail detail, std::span<const float> weights)
    : squares_(cols, *device_), weights_(weights) {
  if (detail == Detail::kPeaks) peaks_.resize(cols);
  if (detail == Detail::kProducts) products_.reshape(cols, cols);
}

void InputStatistics::add(ConstMatrixView input) {
  if (!weights_.empty())
    input = weigh_rows(*device_, input, weights_.subspan(tokens_, input.rows), weighed_);
  device_->add_squares(input, squares_.data());
  if (has_products()) device_->add_products(input, products_.view());
  tokens_ += input.rows;
  if (peaks_.empty()) return;
  Matrix values(input.rows, input.cols);
  device_->copy(input, values.view());
  raise_peaks(values.view(), peaks_);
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
