#include "methods/statistics.h"

#include <cmath>

namespace bitmill {

ConstMatrixView weigh_rows(Device& device, ConstMatrixView values, std::span<const float> weights,
                           Matrix& result) {
  std::vector<float> roots(weights.size());
  std::ranges::transform(weights, roots.begin(), [](float weight) { return std::sqrt(weight); });
  result.reshape(values.rows, values.cols);
  device.scale_rows(values, roots, result.view());
  return result.view();
}

InputStatistics::InputStatistics(Index cols, Detail detail, std::span<const float> weights)
    : squares_(cols, *device_), weights_(weights) {
  if (detail == Detail::kProducts) products_.reshape(cols, cols);
}

void InputStatistics::add(ConstMatrixView input) {
  if (!weights_.empty())
    input = weigh_rows(*device_, input, weights_.subspan(tokens_, input.rows), weighed_);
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
