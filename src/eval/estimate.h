#pragma once

#include <cmath>
#include <numeric>
#include <span>

namespace bitmill {

struct Estimate {
  double mean = 0;
  double standard_error = 0;
};

inline Estimate estimate(std::span<const float> samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  return {mean, count > 1 ? std::sqrt(squares / (count - 1) / count) : 0};
}

}  // namespace bitmill
