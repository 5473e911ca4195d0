#pragma once

#include <map>

#include "model/layer.h"

namespace bitmill {

// How fast this machine's threads do each kind of work, timed in a few milliseconds each on one
// small matrix, through the code that does the real thing.
class Rates {
 public:
  // The matrix fits the same block sizes as a model's rows of `width` do.
  explicit Rates(Index width);

  struct Running {
    double operations_per_second;
    double bytes_per_weight;  // Held in memory.
  };
  // Of a matrix that is stored in `format`, loaded by `load` and given `tokens` at once.
  Running running(const Format& format, const LoadWeights& load, Index tokens);

  // In operations a second, a multiplication and an addition being two.
  double hessian_operations() const { return hessian_operations_; }
  double float_operations() const { return float_operations_; }
  // Into memory that has not been touched yet, as the cache of a new file is.
  double bytes_written() const { return bytes_written_; }

  // To quantize a weight in rows of `cols`, or to store it as a float.
  double seconds_per_weight(const Format& format, Index cols, bool feeds_back);

 private:
  Tensor sample(const Format& format) const;

  Index cols_;
  Matrix values_;
  Matrix hessian_;
  double hessian_operations_;
  double float_operations_;
  double bytes_written_;
  std::map<std::pair<const Format*, bool>, double> rounding_seconds_;
};

}  // namespace bitmill
