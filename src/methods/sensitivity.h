#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "formats/format.h"
#include "methods/factor.h"

// A change D to a matrix costs a KL of about tr(G D H D') / 2, where H is the second moments of its
// input and G those of its output's gradient, under labels that the model itself would draw.
namespace bitmill {

// Second moments, kept only within chains: runs of adjacent columns.
class ChainedMoments {
 public:
  // With a `longest_chain` of zero, only the diagonal is kept.
  ChainedMoments(Index size, Index longest_chain, Device& device = cpu_device());

  // `values` are on its device.
  void add(ConstMatrixView values);

  Index size() const { return diagonal_.size(); }
  std::vector<float> diagonal() const;
  // One for each chain; none if one of them cannot be factored.
  std::vector<Factor> factors(Damping damping, Tiles (*tiles)(Index chain_size)) const;

 private:
  Device* device_;
  Buffer<double> diagonal_;
  std::vector<Matrix> chains_;
};

// One of H and G, as far as it bears on the size of the loss.
struct Weighing {
  std::vector<float> plain;     // The diagonal.
  std::vector<float> fed_back;  // What is left of it after error feedback.

  Weighing(const ChainedMoments& moments, std::span<const Factor> factors, double divisor);
  explicit Weighing(const std::vector<float>& weights) : plain(weights), fed_back(weights) {}
};

// Against block formats, runtimes round the input to 8 bits, in blocks of one of these sizes.
inline constexpr std::array<Index, 2> kInputBlocks{32, 256};
// The variance that this adds to each column, for each of those.
using InputNoise = std::array<std::vector<float>, kInputBlocks.size()>;

// Gathers H, and G for each of the matrices that read one input.
class SiteMoments {
 public:
  SiteMoments(Index cols, std::span<const Index> rows, Index longest_row_chain,
              Device& device = cpu_device());

  // The matrices' gradients lie side by side. `room` is scratch space on its device.
  void add(ConstMatrixView input, ConstMatrixView gradients, Matrix& room);

  Weighing columns() const;
  InputNoise input_noise() const;
  const ChainedMoments& of_gradients(std::size_t matrix) const { return gradients_[matrix]; }
  double tokens() const { return static_cast<double>(token_weights_.size()); }
  // How much an error in each token's outputs matters, up to one. Empty if none does.
  std::vector<float> token_weights() const;

 private:
  Device* device_;
  ChainedMoments input_;
  std::vector<ChainedMoments> gradients_;
  InputNoise squared_peaks_;  // By block.
  std::vector<float> token_weights_;
  double weight_ = 0;
};

// What one matrix would lose.
struct Prediction {
  std::map<const Format*, double> losses;
  std::vector<float> column_energy;  // Each column's squares, weighed by row.
};

// Gives `values.rows` rows of the matrix from `first` on, from any thread.
using ReadRows = std::function<void(Index first, MatrixView values)>;

// Reads the matrix once, and rounds a sample of its rows in each format that fits it. A table that
// is only looked up has no `noise`, and its rounding knows nothing of its columns.
Prediction predict_losses(const ReadRows& read, const Weighing& rows, const Weighing& columns,
                          const InputNoise* noise, const std::set<const Format*>& formats);

}  // namespace bitmill
