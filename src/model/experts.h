#pragma once

#include <utility>
#include <vector>

#include "model/layer.h"

namespace bitmill {

// What a layer's experts have been given.
struct ExpertUsage {
  std::vector<float> tokens;
  // For their first matrices and for their last, each column's sum of squares, expert after expert.
  std::vector<float> input_squares;
  std::vector<float> inner_squares;
};

// Runs a mixture of experts on the processor. The tokens that chose an expert go through it
// together, so its weights are read once for a batch.
class ExpertMixer {
 public:
  // `scores` are the router's. `out` gets the weighted sum of what each token's experts give.
  void run(const Experts& experts, const ModelConfig& config, ConstMatrixView scores,
           ConstMatrixView input, MatrixView out);

  // Usage is recorded from now on. Returns that since the last call.
  ExpertUsage take_usage() {
    records_ = true;
    return std::exchange(usage_, {});
  }

 private:
  void choose(const Experts& experts, ConstMatrixView scores, Index used);
  void run_expert(const Experts& experts, Index index, FeedForward kind, ConstMatrixView input);

  struct Choice {
    Index expert;
    float weight;
    Index row;  // Of `outputs_`, which has each expert's tokens together.
  };
  std::vector<Choice> choices_;    // Token after token.
  std::vector<Index> first_rows_;  // Of each expert, and then the end.
  std::vector<Index> row_tokens_;
  Matrix outputs_;
  bool records_ = false;
  ExpertUsage usage_;
};

}  // namespace bitmill
