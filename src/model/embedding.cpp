#include "model/embedding.h"

#include <numeric>

#include "base/error.h"
#include "model/layer.h"
#include "model/rotation_keys.h"
#include "simd/isa.h"

namespace bitmill {

Embedding::Embedding(const Checkpoint& checkpoint, const ModelConfig& config)
    : tokens_(checkpoint.at("token_embd.weight")),
      positions_(config.positions == Positions::kLearned ? &checkpoint.at("position_embd.weight")
                                                         : nullptr),
      scale_(config.embedding_scale),
      rotation_(embedding_rotation(checkpoint)) {
  if (accelerator_ == nullptr || rotation_.present()) {
    if (rows_held(tokens_) == tokens_.rows()) table_ = tokens_.read(0, tokens_.rows());
    return;
  }
  placed_tokens_ = load_as_stored(tokens_);
  if (positions_ != nullptr) placed_positions_ = load_as_stored(*positions_);
}

void Embedding::look_up(std::span<const Token> tokens, Index position, MatrixView states) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= tokens_.rows()) {
      fail("{}: has no row for token {}", tokens_.source->origin(), token);
    }
  }
  if (positions_ != nullptr && position + states.rows > positions_->rows()) {
    fail("{}: the model has only {} positions", positions_->source->origin(), positions_->rows());
  }
  if (accelerator_ == nullptr) return look_up_on_host(tokens, position, states);
  if (rotation_.present()) {
    Matrix found(states.rows, states.cols);
    look_up_on_host(tokens, position, found.view());
    return accelerator_->copy(found.view(), states);
  }
  accelerator_->look_up(placed_tokens_, tokens, states, Finish::kStore);
  if (positions_ == nullptr) return;
  std::vector<Token> places(tokens.size());
  std::iota(places.begin(), places.end(), position);
  accelerator_->look_up(placed_positions_, places, states, Finish::kAdd);
}

void Embedding::look_up_on_host(std::span<const Token> tokens, Index position,
                                MatrixView states) const {
  for (Index i = 0; i < states.rows; ++i) {
    const auto own = table_ ? nullptr : tokens_.read(tokens[i], 1);
    tokens_.decode(own ? own.get() : table_.get() + tokens[i] * tokens_.row_bytes(), tokens[i],
                   states.row_range(i, 1), std::numeric_limits<float>::max());
    if (rotation_.present()) rotation_.undo(states[i]);
    if (scale_ != 1) dispatch<RowKernels>().scale(states.row(i), states[i], scale_);
  }
  if (positions_ == nullptr) return;
  Matrix added(states.rows, states.cols);
  positions_->read_floats(position, added.view());
  for (Index i = 0; i < states.rows; ++i) {
    for (Index j = 0; j < states.cols; ++j) states[i][j] += added[i][j];
  }
}

}  // namespace bitmill
