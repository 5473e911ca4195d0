#include "methods/scaling.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/rows.h"
#include "methods/rounding.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The logarithm of each channel's largest value, about the mean of them all. A channel that no
// column has gets zero.
std::vector<float> logarithms_by_channel(std::span<const float> values,
                                         std::span<const Index> channels, Index channel_count) {
  const float floor = 1e-4F * std::ranges::max(values);
  std::vector<float> largest(channel_count);
  for (std::size_t col = 0; col < values.size(); ++col) {
    largest[channels[col]] = std::max({largest[channels[col]], values[col], floor});
  }
  double mean = 0;
  for (const Index channel : channels)
    mean += std::log(largest[channel]) / static_cast<double>(channels.size());
  for (float& value : largest)
    value = value > 0 && std::isfinite(mean) ? static_cast<float>(std::log(value) - mean) : 0;
  return largest;
}

double loss_when_scaled(const RowSample& sample, ConstMatrixView hessian,
                        std::span<const float> factors) {
  const RowKernels& kernels = dispatch<RowKernels>();
  const Index count = sample.rows.rows();
  Matrix scaled(count, hessian.cols);
  for (Index row = 0; row < count; ++row)
    kernels.multiply(scaled.view().row(row), sample.rows[row], factors.data());
  std::vector<float> importance(hessian.cols);
  std::vector<float> inverses(hessian.cols);
  for (Index col = 0; col < hessian.cols; ++col) {
    inverses[col] = 1 / factors[col];
    importance[col] = hessian[col][col] * inverses[col] * inverses[col];
  }
  std::vector<std::byte> bytes(count * sample.format->bytes_for(hessian.cols));
  NearestRounding(importance).quantize(*make_grid(*sample.format), scaled.view(), bytes.data());
  Matrix errors(count, hessian.cols);
  find_errors(*sample.format, bytes.data(), scaled.view(), errors.view());
  for (Index row = 0; row < count; ++row)
    kernels.multiply(errors.view().row(row), errors[row], inverses.data());
  dispatch<DenseKernels>().multiply(scaled.view(), Update::kReplace, Strided::of(errors.view()),
                                    hessian);
  double loss = 0;
  for (Index row = 0; row < count; ++row) loss += kernels.dot(errors.view().row(row), scaled[row]);
  return sample.weight * loss;
}

}  // namespace

std::vector<float> awq_scales(std::span<const RowSample> samples, ConstMatrixView hessian,
                              std::span<const Index> channels, Index channel_count) {
  constexpr Index kPowers = 20;
  std::vector<float> sizes(hessian.cols);
  for (Index col = 0; col < hessian.cols; ++col) sizes[col] = std::sqrt(hessian[col][col]);
  const std::vector<float> logarithms = logarithms_by_channel(sizes, channels, channel_count);
  const auto scale_of = [&](Index channel, Index power) {
    return std::exp(logarithms[channel] * static_cast<float>(power) / kPowers);
  };
  std::vector<double> losses(kPowers);
  parallel_for(kPowers, [&](Index power) {
    std::vector<float> factors(channels.size());
    std::ranges::transform(channels, factors.begin(),
                           [&](Index channel) { return scale_of(channel, power); });
    for (const RowSample& sample : samples)
      losses[power] += loss_when_scaled(sample, hessian, factors);
  });
  const Index best = std::ranges::min_element(losses) - losses.begin();
  std::vector<float> scales(channel_count);
  for (Index channel = 0; channel < channel_count; ++channel)
    scales[channel] = scale_of(channel, best);
  return scales;
}

std::vector<float> smoothing_scales(std::span<const float> input_peaks,
                                    std::span<const float> weight_peaks, float strength,
                                    std::span<const Index> channels, Index channel_count) {
  std::vector<float> scales = logarithms_by_channel(input_peaks, channels, channel_count);
  std::ranges::transform(scales, logarithms_by_channel(weight_peaks, channels, channel_count),
                         scales.begin(), [&](float input, float weight) {
                           return std::exp(strength * input - (1 - strength) * weight);
                         });
  return scales;
}

}  // namespace bitmill
