#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/embedding.h"
#include "model/forward.h"

namespace bitmill {

// What the model remembers of one text.
class Sequence {
 public:
  // Its memory grows with it.
  explicit Sequence(const ModelConfig& config);

  Index length() const { return std::ssize(tokens_); }
  void reserve(Index tokens);
  // Forgets all but the first `length` tokens. A recurrent layer cannot go back, so such a model
  // runs those again with the next feed.
  void truncate(Index length);
  // Grows to the first `length` tokens of `other`, which must begin as this does.
  void extend_from(Sequence& other, Index length);

  static Index bytes_per_token(const ModelConfig& config);
  // What the recurrent layers keep, whatever the length.
  static Index fixed_bytes(const ModelConfig& config);

 private:
  friend class Engine;

  // Returns how many tokens have yet to be run.
  Index append(std::span<const Token> tokens, const ModelConfig& config);

  std::vector<KvCache> caches_;
  std::vector<Token> tokens_;
  Index cached_ = 0;  // How many of them the caches hold.
  bool is_recurrent_;
  bool is_long_ = false;  // Whether the keys were rotated as those of a long text.
};

// At least one token, to go on the end of a sequence.
struct Feed {
  Sequence* sequence;
  std::span<const Token> tokens;
  Index predictions = 1;  // How many of the last tokens have their logits wanted.
};

// Is given some rows of logits, and how many rows came before them.
using LogitsSink = std::function<void(Index first, MatrixView logits)>;

// A whole model in memory, for generation.
class Engine {
 public:
  // The checkpoint must outlive this.
  explicit Engine(const Checkpoint& checkpoint, const LoadWeights& load = load_as_stored);

  const ModelConfig& config() const { return forward_.config(); }

  // Every matrix that a token is multiplied by. The first experts stand for those that it chooses.
  std::vector<const Weights*> weights() const;

  // Runs all the feeds together. Returns a row of logits for each prediction, which stay valid
  // until the next call.
  MatrixView advance(std::span<const Feed> feeds);
  // The same, holding at most `most_rows` of them at once.
  void advance(std::span<const Feed> feeds, Index most_rows, const LogitsSink& sink);

 private:
  // Hands over the final states of the predictions, a batch at a time, as a LogitsSink would be.
  void run_layers(std::span<const Feed> feeds,
                  const std::function<void(Index, ConstMatrixView)>& take);

  Forward forward_;
  Embedding embedding_;
  std::vector<Layer> layers_;
  Projection head_;
  Matrix states_{forward_.device()};
  Matrix logits_{forward_.device().transfer_memory()};
};

}  // namespace bitmill
