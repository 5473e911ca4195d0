#pragma once

#include <vector>

#include "base/matrix.h"

namespace bitmill {

// What calibration learns about one input of a layer. It is a sum over tokens, in the order given.
class InputStatistics {
 public:
  enum class Detail { kSquares, kProducts };

  InputStatistics(Index cols, Detail detail);

  // `input` has a row for each token.
  void add(ConstMatrixView input);

  // The mean square of each column.
  std::vector<float> importance() const;
  // The sum of x' x over tokens, in the upper triangle. Only with Detail::kProducts.
  const Matrix& products() const { return products_; }
  bool has_products() const { return products_.rows() > 0; }

 private:
  std::vector<double> squares_;
  Matrix products_;
  Index tokens_ = 0;
};

}  // namespace bitmill
