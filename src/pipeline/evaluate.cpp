#include "pipeline/evaluate.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "eval/logits_file.h"
#include "pipeline/convert.h"
#include "pipeline/corpus.h"

namespace bitmill {
namespace {

void require_same_tokens(const Checkpoint& model, const Checkpoint& first) {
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

constexpr std::string_view kTask = "Evaluating";

Comparison compare_with_file(std::span<const Checkpoint* const> models, const Tokenizer& tokenizer,
                             const std::filesystem::path& path) {
  LogitsReader base(path);
  for (const Checkpoint* model : models) {
    if (const Index own = read_config(*model).vocabulary; own != base.vocabulary()) {
      fail("{}: is for a vocabulary of {} tokens, and {} has {}", path.string(), base.vocabulary(),
           model->origin, own);
    }
    require_context(*model, std::ssize(base.chunks().front()));
  }
  return compare(models, &base, prepare_chunks(base.chunks(), tokenizer), kTask);
}

}  // namespace

Comparison evaluate(const EvaluateOptions& options) {
  std::optional<StagedOutput> output;
  if (options.original && !options.base_file.empty()) {
    if (!options.text) fail("{}: a KL base file needs a text", options.base_file.string());
    refuse_to_replace_source(*options.original, options.base_file);
    refuse_to_replace_source({options.text->name}, options.base_file);
    output.emplace(options.base_file, true);
  }
  std::deque<Checkpoint> checkpoints;
  std::optional<ModelPredictor> original;
  if (options.original) {
    original.emplace(as_original(checkpoints.emplace_back(open_checkpoint(*options.original))));
  }
  std::vector<const Checkpoint*> models;
  for (const ModelLocation& location : options.models) {
    models.push_back(&checkpoints.emplace_back(open_checkpoint(location)));
    if (checkpoints.size() > 1) require_same_tokens(checkpoints.back(), checkpoints.front());
  }
  const Checkpoint& first = checkpoints.front();
  const Chunking& chunking = options.chunking;
  Predictor* reference = original ? &*original : nullptr;
  if (!original && !options.base_file.empty()) {
    return compare_with_file(models, tokenizer_of(first), options.base_file);
  }
  if (!options.text) {
    const Corpus corpus(first, chunking.context);
    const Index count = chunking.most > 0 ? chunking.most : INT64_MAX;
    return compare(models, reference, {corpus.check(count, chunking.context)}, kTask);
  }

  for (const Checkpoint& checkpoint : checkpoints) require_context(checkpoint, chunking.context);
  const Tokenizer tokenizer = tokenizer_of(first);
  std::vector<Text> chunks = cut_into_chunks(*options.text, tokenizer, chunking);
  std::optional<LogitsWriter> writer;
  if (output) {
    reference = &writer.emplace(output->path(), *reference, read_config(first).vocabulary, chunks);
  }
  Comparison comparison =
      compare(models, reference, prepare_chunks(std::move(chunks), tokenizer), kTask);
  if (output && std::isfinite(comparison.original_perplexity->mean)) output->commit();
  return comparison;
}

}  // namespace bitmill
