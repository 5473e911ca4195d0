#pragma once

#include <vector>

#include "kernels/device.h"

namespace bitmill {

// Makes `result` the rows of `values`, each multiplied by the square root of its weight.
ConstMatrixView weigh_rows(Device& device, ConstMatrixView values, std::span<const float> weights,
                           Matrix& result);

// Raises each column's peak to the largest size among `values`, which are on the host.
void raise_peaks(ConstMatrixView values, std::span<float> peaks);

// The whole of a symmetric matrix whose upper triangle is on the active device, on the host.
Matrix mirrored(ConstMatrixView triangle);

// What calibration learns about one input of a layer. It is a sum over tokens, in the order given,
// kept on the active device.
class InputStatistics {
 public:
  enum class Detail { kSquares, kPeaks, kProducts };

  // Tokens count by their `weights`, if there are any, which must outlive this.
  InputStatistics(Index cols, Detail detail, std::span<const float> weights = {});

  // `input` has a row for each token.
  void add(ConstMatrixView input);

  // The mean square of each column.
  std::vector<float> importance() const;
  // The largest size of each column. Only with Detail::kPeaks.
  const std::vector<float>& peaks() const { return peaks_; }
  // The sum of x' x over tokens, in the upper triangle. Only with Detail::kProducts.
  ConstMatrixView products() const { return products_.view(); }
  bool has_products() const { return products_.rows() > 0; }

 private:
  Device* device_ = &active_device();
  Buffer<double> squares_;
  Matrix products_{*device_};
  std::vector<float> peaks_;
  std::span<const float> weights_;
  Matrix weighed_{*device_};
  Index tokens_ = 0;
};

}  // namespace bitmill
