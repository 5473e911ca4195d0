#pragma once

#include <span>

#include "model/embedding.h"
#include "model/layer.h"

namespace bitmill {

// Gives each layer its own embedding of the tokens, on the processor. It is worked out again from
// the tokens for every layer, so that nothing but the stream has to pass from one to the next.
class LayerInputs {
 public:
  // The checkpoint must outlive this.
  LayerInputs(const Checkpoint& checkpoint, const ModelConfig& config);

  // A row for each token, which lasts until the next call.
  ConstMatrixView look_up(Index layer, const LayerInput& input, std::span<const Token> tokens);

 private:
  Embedding embedding_;
  const Tensor& table_;
  std::shared_ptr<const std::byte> table_bytes_ = table_.read(0, table_.rows());
  Matrix embedded_;
  Matrix result_;
};

}  // namespace bitmill
