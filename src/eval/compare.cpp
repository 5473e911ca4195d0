#include "eval/compare.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/error.h"
#include "base/parallel.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The tokens whose residual stream is kept at once.
constexpr Index kGroupTokens = 16384;

struct Contestant {
  Predictor* predictor;
  const Contestant* original = nullptr;
  Predictions latest{};
  Samples samples{};

  // After the original has done the same.
  void score(std::span<const Token> next) {
    predictor->predict(next, latest);
    const std::size_t done = samples.losses.size();
    samples.losses.insert(samples.losses.end(), latest.losses.begin(), latest.losses.end());
    if (original == nullptr) return;
    samples.divergences.resize(samples.losses.size());
    samples.agreements.resize(samples.losses.size());
    const RowKernels& kernels = dispatch<RowKernels>();
    parallel_for(std::ssize(next), [&](Index i) {
      const auto ours = latest.log_probabilities.view().row(i);
      const auto theirs = original->latest.log_probabilities.view().row(i);
      // Two files of one model may pad their vocabularies differently.
      samples.divergences[done + i] =
          kernels.divergence(theirs.first(std::min(theirs.size(), ours.size())), ours.data());
      samples.agreements[done + i] = latest.likeliest[i] == original->latest.likeliest[i] ? 1 : 0;
    });
  }
};

// Of texts that all have read. `progress`, if any, advances by one for each token and contestant.
void score_texts(std::deque<Contestant>& all, std::span<const Text> texts, Index first_scored,
                 Progress* progress) {
  std::vector<Token> next;
  for (const Text& text : texts) {
    next.insert(next.end(), text.begin() + std::min(first_scored + 1, std::ssize(text)),
                text.end());
  }
  for (Index first = 0; first < std::ssize(next); first += kLogitRows) {
    const Index count = std::min(kLogitRows, std::ssize(next) - first);
    for (Contestant& contestant : all) contestant.score(std::span(next).subspan(first, count));
    if (progress == nullptr) continue;
    progress->advance(static_cast<double>(token_count(texts) * count * std::ssize(all)) /
                      static_cast<double>(next.size()));
  }
}

Divergence summarize_divergence(const Samples& samples) {
  const Estimate kl = estimate(samples.divergences);
  const Estimate top1 = estimate(samples.agreements);
  if (std::isnan(kl.mean)) return {kl, NAN, NAN, top1};
  std::vector<float> sorted = samples.divergences;
  std::sort(sorted.begin(), sorted.end());
  return {kl, quantile(sorted, 0.99), sorted.back(), top1};
}

}  // namespace

Comparison compare(std::span<const Checkpoint* const> models, Predictor* original,
                   const EvaluationSet& set, std::string_view task) {
  std::deque<ModelPredictor> predictors;
  std::deque<Contestant> all;
  const Contestant* reference =
      original == nullptr ? nullptr : &all.emplace_back(Contestant{original});
  for (const Checkpoint* model : models) {
    all.push_back({&predictors.emplace_back(*model, load_as_stored), reference});
  }
  Index passes = 0;
  for (const Contestant& contestant : all) passes += contestant.predictor->layers() + 1;
  Progress progress(std::string(task), static_cast<double>(passes * token_count(set.texts)));

  for (std::span<const Text> left = set.texts; !left.empty();) {
    const std::span<const Text> group = first_texts(left, kGroupTokens);
    left = left.subspan(group.size());
    for (const Contestant& contestant : all) {
      contestant.predictor->read(group, set.first_scored, progress);
    }
    score_texts(all, group, set.first_scored, &progress);
  }

  Comparison comparison;
  comparison.texts = std::ssize(set.texts);
  comparison.scored_tokens = std::ssize(all.front().samples.losses);
  if (comparison.scored_tokens == 0) fail("the text is too short to score any token");
  for (Contestant& contestant : all) {
    const Estimate perplexity = exponential(estimate(contestant.samples.losses));
    if (&contestant == reference) {
      comparison.original_perplexity = perplexity;
      comparison.original_losses = std::move(contestant.samples.losses);
    } else {
      std::optional<Divergence> divergence;
      if (reference != nullptr) divergence = summarize_divergence(contestant.samples);
      comparison.models.push_back({perplexity, divergence, std::move(contestant.samples)});
    }
  }
  return comparison;
}

std::vector<float> losses_of(Predictor& model, std::span<const Text> texts, Index first_scored) {
  std::deque<Contestant> alone;
  alone.push_back({&model});
  score_texts(alone, texts, first_scored, nullptr);
  return std::move(alone.front().samples.losses);
}

}  // namespace bitmill
