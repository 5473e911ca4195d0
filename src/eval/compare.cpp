#include "eval/compare.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The tokens whose residual stream is kept at once, and those whose logits are.
constexpr Index kGroupTokens = 16384;
constexpr Index kLogitRows = 192;

// One model's part in a comparison.
class Contestant {
 public:
  Contestant(const Checkpoint& checkpoint, LoadWeights load)
      : checkpoint_(checkpoint), load_(std::move(load)), forward_(checkpoint) {}

  const ModelConfig& config() const { return forward_.config(); }

  // Keeps the final states of the positions that count.
  void read(std::span<const Text> texts, Index first_scored, Progress& progress) {
    head_ = {};
    states_ = {};
    LayerStream stream(checkpoint_, forward_, texts);
    for (Index i = 0; i < config().layers; ++i) {
      stream.run(load_layer(checkpoint_, config(), i, load_), progress);
    }
    states_ = stream.take_states();
    Index kept = 0;
    Index start = 0;
    for (const Text& text : texts) {
      for (Index position = first_scored; position + 1 < std::ssize(text); ++position) {
        std::memmove(states_[kept++], states_[start + position], sizeof(float) * states_.cols());
      }
      start += std::ssize(text);
    }
    head_ = load_head(checkpoint_, config(), load_);
  }

  // Scores the kept states from `first` on, whose true next tokens are `next`.
  void score(Index first, std::span<const Token> next, const Contestant* original) {
    const RowKernels& kernels = dispatch<RowKernels>();
    const Index count = std::ssize(next);
    log_probabilities_.reshape(count, config().vocabulary);
    forward_.run_head(head_, states_.view().row_range(first, count), log_probabilities_.view());
    const Index done = std::ssize(losses_);
    for (auto* samples : {&losses_, &divergences_, &agreements_}) samples->resize(done + count);
    likeliest_.resize(count);
    parallel_for(count, [&](Index i) {
      const std::span<float> own = log_probabilities_.view().row(i);
      likeliest_[i] = kernels.log_softmax(own);
      losses_[done + i] = -own[next[i]];
      if (original == nullptr) return;
      // Two files of one model may pad their vocabularies differently.
      const auto theirs = original->log_probabilities_.view().row(i);
      divergences_[done + i] =
          kernels.divergence(theirs.first(std::min(theirs.size(), own.size())), own.data());
      agreements_[done + i] = likeliest_[i] == original->likeliest_[i] ? 1 : 0;
    });
  }

  Estimate perplexity() const {
    const Estimate loss = estimate(losses_);
    return {std::exp(loss.mean), std::exp(loss.mean) * loss.standard_error};
  }

  Divergence divergence() const {
    const Estimate kl = estimate(divergences_);
    if (std::isnan(kl.mean)) return {kl, NAN, NAN, estimate(agreements_)};
    std::vector<float> sorted = divergences_;
    std::sort(sorted.begin(), sorted.end());
    return {kl, sorted[(sorted.size() - 1) * 99 / 100], sorted.back(), estimate(agreements_)};
  }

 private:
  const Checkpoint& checkpoint_;
  LoadWeights load_;
  Forward forward_;
  Projection head_;
  Matrix states_;
  Matrix log_probabilities_;
  std::vector<Index> likeliest_;
  std::vector<float> losses_;
  std::vector<float> divergences_;
  std::vector<float> agreements_;
};

std::span<const Text> next_group(std::span<const Text> texts) {
  std::size_t count = 0;
  for (Index tokens = 0; count < texts.size() && tokens < kGroupTokens; ++count) {
    tokens += std::ssize(texts[count]);
  }
  return texts.first(count);
}

}  // namespace

EvaluationSet cut_into_chunks(std::string_view text, const Tokenizer& tokenizer, Index context,
                              Index most_chunks) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  Text tokens = tokenizer.encode(text, Specials::kPlainText);
  const std::optional<Token> start = tokenizer.start_token();
  if (start) tokens.insert(tokens.begin(), *start);
  Index chunks = std::ssize(tokens) / context;
  if (chunks == 0) {
    fail("has {} tokens, fewer than one chunk of {}; give more text or a smaller --ctx",
         tokens.size(), context);
  }
  if (most_chunks > 0) chunks = std::min(chunks, most_chunks);
  EvaluationSet set{{}, context / 2};
  for (Index i = 0; i < chunks; ++i) {
    set.texts.emplace_back(tokens.begin() + i * context, tokens.begin() + (i + 1) * context);
    if (start) set.texts.back()[0] = *start;
  }
  return set;
}

Comparison compare(std::span<const Checkpoint* const> models, const Checkpoint* original,
                   const EvaluationSet& set, std::string_view task) {
  std::deque<Contestant> all;
  const Contestant* reference =
      original == nullptr ? nullptr : &all.emplace_back(*original, load_as_floats);
  for (const Checkpoint* model : models) all.emplace_back(*model, load_as_stored);
  Index passes = 0;
  for (const Contestant& contestant : all) passes += contestant.config().layers + 1;
  Progress progress(std::string(task), static_cast<double>(passes * token_count(set.texts)));

  Comparison comparison;
  for (std::span<const Text> left = set.texts; !left.empty();) {
    const std::span<const Text> group = next_group(left);
    left = left.subspan(group.size());
    std::vector<Token> next;
    for (const Text& text : group) {
      next.insert(next.end(), text.begin() + std::min(set.first_scored + 1, std::ssize(text)),
                  text.end());
    }
    for (Contestant& contestant : all) contestant.read(group, set.first_scored, progress);
    for (Index first = 0; first < std::ssize(next); first += kLogitRows) {
      const Index count = std::min(kLogitRows, std::ssize(next) - first);
      for (Contestant& contestant : all) {
        contestant.score(first, std::span(next).subspan(first, count),
                         &contestant == reference ? nullptr : reference);
        progress.advance(static_cast<double>(token_count(group) * count) /
                         static_cast<double>(next.size()));
      }
    }
    comparison.scored_tokens += std::ssize(next);
  }
  if (comparison.scored_tokens == 0) fail("the text is too short to score any token");

  for (const Contestant& contestant : all) {
    if (&contestant == reference) {
      comparison.original_perplexity = contestant.perplexity();
    } else {
      comparison.models.push_back({contestant.perplexity(), std::nullopt});
      if (reference != nullptr) comparison.models.back().divergence = contestant.divergence();
    }
  }
  return comparison;
}

}  // namespace bitmill
