#include "model/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {

void Sampler::penalize(std::span<float> logits, std::span<const Token> history) const {
  const float penalty = options_.repeat_penalty;
  if (penalty == 1) return;
  const auto recent = history.last(std::min<std::size_t>(history.size(), options_.repeat_window));
  for (const Token token : std::set(recent.begin(), recent.end())) {
    if (token >= std::ssize(logits)) continue;
    logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
  }
}

void Sampler::filter(std::span<const float> log_probabilities, float top) {
  const auto likelier = [&](Token a, Token b) {
    return std::pair(-log_probabilities[a], a) < std::pair(-log_probabilities[b], b);
  };
  // Tokens this unlikely change nothing, and leaving them out spares sorting the vocabulary.
  constexpr float kNegligible = 20;
  candidates_.clear();
  for (Token token = 0; token < std::ssize(log_probabilities); ++token) {
    if (log_probabilities[token] > top - kNegligible) candidates_.push_back(token);
  }
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates_)) {
    std::partial_sort(candidates_.begin(), candidates_.begin() + options_.top_k, candidates_.end(),
                      likelier);
    candidates_.resize(options_.top_k);
  } else if (options_.top_p < 1) {
    std::sort(candidates_.begin(), candidates_.end(), likelier);
  }
  if (options_.top_p < 1) {
    double left = 0;
    for (const Token token : candidates_)
      left += options_.top_p * std::exp(log_probabilities[token]);
    std::size_t kept = 0;
    do {
      left -= std::exp(log_probabilities[candidates_[kept++]]);
    } while (left > 0 && kept < candidates_.size());
    candidates_.resize(kept);
  }
  const float least = top + std::log(options_.min_p);
  std::erase_if(candidates_, [&](Token token) { return log_probabilities[token] < least; });
}

Index Sampler::draw(std::span<const float> weights) {
  // The standard's distributions differ between libraries; its engines do not.
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  double left = uniform * std::accumulate(weights.begin(), weights.end(), 0.0);
  Index place = 0;
  while (place + 1 < std::ssize(weights) && (left -= weights[place]) >= 0) ++place;
  return place;
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history) {
  const RowKernels& kernels = dispatch<RowKernels>();
  penalize(logits, history);
  const Index best = kernels.log_softmax(logits);
  const float top = logits[best];
  if (std::isnan(top)) fail("the model's logits are not finite");
  if (options_.temperature <= 0) return static_cast<Token>(best);
  filter(logits, top);
  std::vector<float> weights;
  weights.reserve(candidates_.size());
  for (const Token token : candidates_) weights.push_back(logits[token] - top);
  kernels.exponentiate(weights, 1 / std::max(options_.temperature, 1e-6F));
  return candidates_[draw(weights)];
}

}  // namespace bitmill
