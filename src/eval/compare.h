#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "eval/estimate.h"
#include "model/layer_stream.h"
#include "text/tokenizer.h"

namespace bitmill {

// Independent texts, and the first position in each whose prediction counts.
struct EvaluationSet {
  std::vector<Text> texts;
  Index first_scored = 0;
};

// Cuts a text as llama-perplexity does: chunks of `context` tokens, whose second halves count.
// `most_chunks` is zero for no limit.
EvaluationSet cut_into_chunks(std::string_view text, const Tokenizer& tokenizer, Index context,
                              Index most_chunks);

// How far a model's predictions are from the original's.
struct Divergence {
  Estimate kl;
  double kl_99th_percentile = 0;
  double kl_maximum = 0;
  Estimate top1;  // How often the two think the same token likeliest.
};

struct Score {
  Estimate perplexity;
  std::optional<Divergence> divergence;
};

struct Comparison {
  Index scored_tokens = 0;
  std::optional<Estimate> original_perplexity;
  std::vector<Score> models;
};

// Scores each model, and against `original` if that is not null, which runs once for them all and
// never on 8-bit activations. Memory does not grow with the text or with the number of layers.
// Logits that are not finite give NaN.
Comparison compare(std::span<const Checkpoint* const> models, const Checkpoint* original,
                   const EvaluationSet& set, std::string_view task);

}  // namespace bitmill
