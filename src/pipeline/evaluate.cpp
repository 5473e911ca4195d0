#include "pipeline/evaluate.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "pipeline/corpus.h"
#include "text/text_file.h"

namespace bitmill {
namespace {

void require_same_tokens(const Checkpoint& model, const Checkpoint& first) {
  const auto tokenizer_of = [](const Checkpoint& checkpoint) {
    return with_context(checkpoint.origin, [&] { return Tokenizer(checkpoint.metadata); });
  };
  const Tokenizer ours = tokenizer_of(model);
  const Tokenizer theirs = tokenizer_of(first);
  for (Token token = 0; token < std::max(ours.size(), theirs.size()); ++token) {
    // Converters disagree on the spelling of added tokens, and on how far to pad.
    const auto piece = [&](const Tokenizer& tokenizer) {
      return token < tokenizer.size() ? tokenizer.piece(token) : std::string();
    };
    if (piece(ours) != piece(theirs) && !(token < ours.size() && token < theirs.size() &&
                                          (ours.is_control(token) || theirs.is_control(token)))) {
      fail(
          "{} and {} have different tokenizers (token {}), so they cannot be compared token by "
          "token",
          model.origin, first.origin, token);
    }
  }
}

}  // namespace

Comparison evaluate(const EvaluateOptions& options) {
  const std::string text = options.text.empty() ? "" : read_text_file(options.text);
  std::deque<Checkpoint> checkpoints;
  const Checkpoint* original =
      options.original ? &checkpoints.emplace_back(open_checkpoint(*options.original)) : nullptr;
  std::vector<const Checkpoint*> models;
  for (const ModelLocation& location : options.models) {
    models.push_back(&checkpoints.emplace_back(open_checkpoint(location)));
  }
  const Checkpoint& first = checkpoints.front();
  for (const Checkpoint& checkpoint : checkpoints) {
    if (&checkpoint != &first) require_same_tokens(checkpoint, first);
    if (const Index limit = read_config(checkpoint).context;
        !options.text.empty() && options.context > limit) {
      fail("{}: its context is {} tokens, less than --ctx {}", checkpoint.origin, limit,
           options.context);
    }
  }
  const Corpus corpus(first, options.context);
  const EvaluationSet set =
      options.text.empty()
          ? EvaluationSet{corpus.check(options.chunks > 0 ? options.chunks : INT64_MAX,
                                       options.context)}
          : with_context(options.text.string(), [&] {
              return cut_into_chunks(text, corpus.tokenizer(), options.context, options.chunks);
            });
  return compare(models, original, set, "Evaluating");
}

}  // namespace bitmill
