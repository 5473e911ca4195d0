#pragma once

#include <memory>
#include <span>

#include "kernels/accelerator.h"
#include "model/checkpoint.h"

namespace bitmill {

// Looks tokens up in a model's table, in any format, for the active device. An accelerator holds
// the whole table; on the processor, the rows that are touched stay resident as long as this lives.
class Embedding {
 public:
  // The checkpoint must outlive this.
  Embedding(const Checkpoint& checkpoint, const ModelConfig& config);

  // `position` is that of the first token.
  void look_up(std::span<const Token> tokens, Index position, MatrixView states) const;

 private:
  void look_up_on_host(std::span<const Token> tokens, Index position, MatrixView states) const;

  const Tensor& tokens_;
  const Tensor* positions_;
  float scale_;
  Hadamard rotation_;  // That the stored rows have had.
  Accelerator* accelerator_ = active_device().accelerator();
  std::shared_ptr<const std::byte> table_;
  Weights placed_tokens_;
  Weights placed_positions_;
};

}  // namespace bitmill
