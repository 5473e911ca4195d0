#include "methods/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "methods/rounding.h"
#include "methods/statistics.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// A survey has too few tokens to tell more of a longer row.
constexpr Index kLongestColumnChain = 2048;

// H only has to rank the tensors here, and is gathered again for rounding.
constexpr Index kTokensForColumns = 8192;

// Gradients have heavy tails. Tokens above this quantile of a batch count as if they were at it.
constexpr double kLoudestQuantile = 0.98;

float quantile(std::vector<float> values, double share) {
  const auto place =
      values.begin() + static_cast<Index>(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

std::vector<float> divided(std::vector<float> values, double divisor) {
  for (float& value : values) value = divisor > 0 ? static_cast<float>(value / divisor) : 0;
  return values;
}

// Rows in proportion to their energy, evenly spread.
std::vector<Index> sample_rows(std::span<const double> energies, double total) {
  std::vector<Index> rows;
  double reached = 0;
  for (Index row = 0; row < std::ssize(energies); ++row) {
    reached += energies[row] / total * kSlabRows;
    while (static_cast<double>(rows.size()) + 0.5 < reached) rows.push_back(row);
  }
  return rows;
}

float weighted_energy(std::span<const float> values, std::span<const float> weights,
                      std::vector<float>& squares) {
  squares.resize(values.size());
  dispatch<RowKernels>().multiply(squares, values.data(), values.data());
  return dispatch<RowKernels>().dot(squares, weights.data());
}

// The mean, over the rows, of the share of its energy that each loses.
double relative_error(ConstMatrixView rows, const Format& format, const Rounding& rounding,
                      std::span<const float> weights) {
  // A trellis comes within a tenth of the bound for normal values, and its rotation makes them so.
  if (format.is_trellis()) return 1.1 * std::exp2(-2 * format.trellis_bits);
  std::vector<std::byte> bytes(rows.rows * format.bytes_for(rows.cols));
  rounding.quantize(*make_grid(format), rows, bytes.data());
  Matrix errors(rows.rows, rows.cols);
  find_errors(format, bytes.data(), rows, errors.view());
  std::vector<float> squares;
  double sum = 0;
  for (Index row = 0; row < rows.rows; ++row) {
    sum += weighted_energy(errors.view().row(row), weights, squares) /
           weighted_energy(rows.row(row), weights, squares);
  }
  return sum / static_cast<double>(rows.rows);
}

}  // namespace

ChainedMoments::ChainedMoments(Index size, Index longest_chain, Device& device)
    : device_(&device), diagonal_(size, device) {
  if (longest_chain == 0) return;
  const Index step = round_up(ceil_div(size, ceil_div(size, longest_chain)), kSlabRows);
  for (Index first = 0; first < size; first += step) {
    chains_.emplace_back(std::min(step, size - first), std::min(step, size - first), device);
  }
}

void ChainedMoments::add(ConstMatrixView values) {
  device_->add_squares(values, diagonal_.data());
  Index first = 0;
  for (Matrix& chain : chains_) {
    device_->add_products(values.col_range(first, chain.cols()), chain.view());
    first += chain.cols();
  }
}

std::vector<float> ChainedMoments::diagonal() const {
  const std::vector<double> sums = device_->download(diagonal_);
  return {sums.begin(), sums.end()};
}

std::vector<Factor> ChainedMoments::factors(Damping damping, Tiles (*tiles)(Index)) const {
  const DeviceScope scope(*device_);
  std::vector<Factor> factors;
  for (const Matrix& chain : chains_) {
    std::optional<Factor> factor = make_factor(chain.view(), damping, tiles(chain.rows()));
    if (!factor) return {};
    factors.push_back(std::move(*factor));
  }
  return factors;
}

Weighing::Weighing(const ChainedMoments& moments, std::span<const Factor> factors, double divisor)
    : plain(divided(moments.diagonal(), divisor)) {
  for (const Factor& factor : factors) {
    fed_back.insert(fed_back.end(), factor.weights.begin(), factor.weights.end());
  }
  fed_back = factors.empty() ? plain : divided(std::move(fed_back), divisor);
}

SiteMoments::SiteMoments(Index cols, std::span<const Index> rows, Index longest_row_chain,
                         Device& device)
    : device_(&device), input_(cols, kLongestColumnChain, device) {
  for (const Index count : rows) gradients_.emplace_back(count, longest_row_chain, device);
  for (std::size_t i = 0; i < kInputBlocks.size(); ++i) {
    squared_peaks_[i].resize(ceil_div(cols, kInputBlocks[i]));
  }
}

// A token counts in H by the size of its gradient. Without that, the few with enormous activations,
// whose errors hardly matter, would make their matrices seem a thousand times too sensitive.
void SiteMoments::add(ConstMatrixView input, ConstMatrixView gradients, Matrix& room) {
  const RowKernels& kernels = dispatch<RowKernels>();
  std::vector<float> weights(input.rows);
  parallel_for(input.rows, [&](Index token) {
    weights[token] = kernels.dot(gradients.row(token), gradients[token]);
  });
  token_weights_.insert(token_weights_.end(), weights.begin(), weights.end());
  const float loudest = quantile(weights, kLoudestQuantile);
  std::vector<float> shares(input.rows, 1);
  for (Index token = 0; token < input.rows; ++token) {
    if (weights[token] > loudest) shares[token] = loudest / std::exchange(weights[token], loudest);
  }

  const ConstMatrixView tempered =
      weigh_rows(*device_, device_->place(gradients, room), shares, room);
  Index first = 0;
  for (ChainedMoments& moments : gradients_) {
    moments.add(tempered.col_range(first, moments.size()));
    first += moments.size();
  }
  if (std::ssize(token_weights_) - input.rows >= kTokensForColumns) return;
  input_.add(weigh_rows(*device_, device_->place(input, room), weights, room));
  parallel_ranges(input.cols, kInputBlocks.back(), [&](Index start, Index count) {
    for (Index token = 0; token < input.rows; ++token) {
      for (std::size_t i = 0; i < kInputBlocks.size(); ++i) {
        for (Index col = start; col + kInputBlocks[i] <= start + count; col += kInputBlocks[i]) {
          const float peak = kernels.peak(input.row(token).subspan(col, kInputBlocks[i]));
          squared_peaks_[i][col / kInputBlocks[i]] += weights[token] * peak * peak;
        }
      }
    }
  });
  weight_ += std::accumulate(weights.begin(), weights.end(), 0.0);
}

std::vector<float> SiteMoments::token_weights() const {
  // Each is one draw of a random gradient, so they are drawn together a little.
  constexpr float kPower = 0.75F;
  const float loudest = quantile(token_weights_, 0.999);
  if (!(loudest > 0)) return {};
  std::vector<float> weights = token_weights_;
  for (float& weight : weights) weight = std::pow(std::min(weight / loudest, 1.0F), kPower);
  return weights;
}

Weighing SiteMoments::columns() const {
  return {input_, input_.factors(kBroadDamping, [](Index) { return Tiles(); }), weight_};
}

InputNoise SiteMoments::input_noise() const {
  InputNoise noise;
  for (std::size_t i = 0; i < kInputBlocks.size(); ++i) {
    // An error is uniform over a step, and the peak is 127 steps.
    const std::vector<float> variances = divided(squared_peaks_[i], 12 * 127 * 127 * weight_);
    for (Index col = 0; col < input_.size(); ++col) {
      noise[i].push_back(variances[col / kInputBlocks[i]]);
    }
  }
  return noise;
}

Prediction predict_losses(const ReadRows& read, const Weighing& rows, const Weighing& columns,
                          const InputNoise* noise, const std::set<const Format*>& formats) {
  const RowKernels& kernels = dispatch<RowKernels>();
  const Index cols = std::ssize(columns.plain);
  std::vector<double> energies(rows.plain.size());
  Matrix by_slab(ceil_div(std::ssize(energies), kSlabRows), cols);
  parallel_ranges(std::ssize(energies), kSlabRows, [&](Index first, Index count) {
    thread_local Matrix values;
    values.reshape(count, cols);
    read(first, values.view());
    const std::span sums = by_slab.view().row(first / kSlabRows);
    std::vector<float> squares;
    for (Index row = first; row < first + count; ++row) {
      energies[row] = double{rows.fed_back[row]} *
                      weighted_energy(values.view().row(row - first), columns.fed_back, squares);
      kernels.combine(sums, sums.data(), 1, squares.data(), rows.plain[row]);
    }
  });
  Prediction prediction{{}, std::vector<float>(cols)};
  std::vector<float>& column_energy = prediction.column_energy;
  for (Index slab = 0; slab < by_slab.rows(); ++slab) {
    kernels.combine(column_energy, column_energy.data(), 1, by_slab[slab], 1);
  }

  const double energy = std::accumulate(energies.begin(), energies.end(), 0.0);
  const bool matters = energy > 0 && std::isfinite(energy);
  const std::vector<Index> sampled = matters ? sample_rows(energies, energy) : std::vector<Index>();
  Matrix sample(std::ssize(sampled), cols);
  parallel_for(sample.rows(), [&](Index i) { read(sampled[i], sample.view().row_range(i, 1)); });
  std::vector<std::pair<const Format*, double>> losses;
  for (const Format* format : formats) {
    if (format->fits(cols)) losses.emplace_back(format, 0);
  }
  const NearestRounding rounding(noise != nullptr ? columns.fed_back : std::span<const float>());
  parallel_for(matters ? std::ssize(losses) : 0, [&](Index i) {
    auto& [format, loss] = losses[i];
    if (format->is_float()) return;
    loss = energy * relative_error(sample.view(), *format, rounding, columns.fed_back) / 2;
    if (noise == nullptr || !format->is_in_gguf()) return;
    loss += kernels.dot(column_energy, (*noise)[format->block_size < 256 ? 0 : 1].data()) / 2;
  });
  prediction.losses = {losses.begin(), losses.end()};
  return prediction;
}

}  // namespace bitmill
