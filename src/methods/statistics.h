#pragma once

#include <vector>

#include "kernels/device.h"

namespace bitmill {

// Makes `result` the rows of `values`, each multiplied by the square root of its weight.
ConstMatrixView weigh_rows(Device& device, ConstMatrixView values, std::span<const float> weights,
                           Matrix& result);

// What calibration learns about one input of a layer. It is a sum over tokens, in the order given,
// kept on the active device.
class InputStatistics {
 public:
  enum class Detail { kSquares, kProducts };

  // Tokens count by their `weights`, if there are any, which must outlive this.
  InputStatistics(Index cols, Detail detail, std::span<const float> weights = {});

  // `input` has a row for each token.
  void add(ConstMatrixView input);

  // The mean square of each column.
  std::vector<float> importance() const;
  // The sum of x' x over tokens, in the upper triangle. Only with Detail::kProducts.
  ConstMatrixView products() const { return products_.view(); }
  bool has_products() const { return products_.rows() > 0; }

 private:
  Device* device_ = &active_device();
  Buffer<double> squares_;
  Matrix products_{*device_};
  std::span<const float> weights_;
  Matrix weighed_{*device_};
  Index tokens_ = 0;
};

}  // namespace bitmill
