#pragma once

#include <vector>

#include "model/layer.h"

namespace bitmill {

// Runs a mixture of experts on the processor. The tokens that chose an expert go through it
// together, so its weights are read once for a batch.
class ExpertMixer {
 public:
  // `scores` are the router's. `out` gets the weighted sum of what each token's experts give.
  void run(const Experts& experts, const ModelConfig& config, ConstMatrixView scores,
           ConstMatrixView input, MatrixView out);

 private:
  void choose(const Experts& experts, ConstMatrixView scores, Index used);
  void run_expert(const Expert& expert, FeedForward kind, ConstMatrixView input, Index first,
                  Index count);

  struct Choice {
    Index expert;
    float weight;
    Index row;  // Of `outputs_`, which has each expert's tokens together.
  };
  std::vector<Choice> choices_;    // Token after token.
  std::vector<Index> first_rows_;  // Of each expert, and then the end.
  std::vector<Index> row_tokens_;
  Matrix outputs_;
};

}  // namespace bitmill
