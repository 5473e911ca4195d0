#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "base/numbers.h"

namespace bitmill {

// The filters apply in this order, and the temperature last, as in llama.cpp. The defaults here
// sample the model's own distribution.
struct SamplingOptions {
  float repeat_penalty = 1;
  Index repeat_window = 64;
  Index top_k = 0;  // Zero for no limit.
  float top_p = 1;
  float min_p = 0;
  float temperature = 1;  // Zero always takes the likeliest token.
  std::uint64_t seed = 0;
};

class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options) : options_(options), random_(options.seed) {}

  // Overwrites `logits`. `history` is the text so far, for the repeat penalty.
  Token sample(std::span<float> logits, std::span<const Token> history);

 private:
  void penalize(std::span<float> logits, std::span<const Token> history) const;
  void filter(std::span<const float> log_probabilities, float top);
  Index draw(std::span<const float> weights);

  SamplingOptions options_;
  std::mt19937_64 random_;
  std::vector<Token> candidates_;
};

}  // namespace bitmill
