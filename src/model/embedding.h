#pragma once

#include <memory>
#include <span>

#include "model/checkpoint.h"

namespace bitmill {

// Looks tokens up in a model's table, in any format. The rows that it touches stay resident for as
// long as it lives.
class Embedding {
 public:
  // The checkpoint must outlive this.
  Embedding(const Checkpoint& checkpoint, const ModelConfig& config);

  // `position` is that of the first token.
  void look_up(std::span<const Token> tokens, Index position, MatrixView states) const;

 private:
  const Tensor& tokens_;
  const Tensor* positions_;
  std::shared_ptr<const std::byte> table_;
};

}  // namespace bitmill
