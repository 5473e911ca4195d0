#include "model/embedding.h"

#include "base/error.h"

namespace bitmill {

Embedding::Embedding(const Checkpoint& checkpoint, const ModelConfig& config)
    : tokens_(checkpoint.at("token_embd.weight")),
      positions_(config.positions == Positions::kLearned ? &checkpoint.at("position_embd.weight")
                                                         : nullptr),
      table_(tokens_.read(0, tokens_.rows())) {}

void Embedding::look_up(std::span<const Token> tokens, Index position, MatrixView states) const {
  for (Index i = 0; i < states.rows; ++i) {
    const Token token = tokens[i];
    if (token < 0 || token >= tokens_.rows()) {
      fail("{}: has no row for token {}", tokens_.source->origin(), token);
    }
    tokens_.decode(table_.get() + token * tokens_.row_bytes(), token, states.row_range(i, 1),
                   std::numeric_limits<float>::max());
  }
  if (positions_ == nullptr) return;
  if (position + states.rows > positions_->rows()) {
    fail("{}: the model has only {} positions", positions_->source->origin(), positions_->rows());
  }
  Matrix added(states.rows, states.cols);
  positions_->read_floats(position, added.view());
  for (Index i = 0; i < states.rows; ++i) {
    for (Index j = 0; j < states.cols; ++j) states[i][j] += added[i][j];
  }
}

}  // namespace bitmill
