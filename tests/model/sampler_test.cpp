#include "model/sampler.h"

#include <cmath>

#include "support/support.h"

namespace bitmill {
namespace {

// Out of order, so that a filter has to sort.
const std::vector<float> kLogits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

std::vector<Token> draws(const SamplingOptions& options, Index count,
                         const std::vector<float>& logits = kLogits,
                         const std::vector<Token>& history = {}) {
  Sampler sampler(options);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) {
    std::vector<float> copy = logits;
    token = sampler.sample(copy, history);
  }
  return tokens;
}

// `weights` need not add up to one.
void expect_shares(const SamplingOptions& options, const std::vector<double>& weights) {
  constexpr Index kDraws = 4000;
  const std::vector<Token> tokens = draws(options, kDraws);
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (Token token = 0; token < 4; ++token) {
    const auto count = static_cast<double>(std::count(tokens.begin(), tokens.end(), token));
    EXPECT_NEAR(count / kDraws, weights[token] / total, weights[token] > 0 ? 0.025 : 0) << token;
  }
}

TEST(Sampler, FollowsTheModelByDefault) { expect_shares({}, {1, 4, 2, 3}); }

TEST(Sampler, TemperatureIsAPowerOfTheProbabilities) {
  expect_shares({.temperature = 0.5F}, {1, 16, 4, 9});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
}

TEST(Sampler, TopKKeepsTheLikeliest) {
  expect_shares({.top_k = 2}, {0, 4, 0, 3});
  expect_shares({.top_k = 99}, {1, 4, 2, 3});
}

TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) {
  expect_shares({.top_p = 0.75F}, {0, 4, 2, 3});
  expect_shares({.top_p = 0}, {0, 1, 0, 0});
}

TEST(Sampler, MinPIsRelativeToTheLikeliest) {
  expect_shares({.min_p = 0.6F}, {0, 4, 0, 3});
  expect_shares({.min_p = 1}, {0, 1, 0, 0});
}

TEST(Sampler, EachFilterSeesWhatTheLastLeftAndTemperatureComesAfter) {
  expect_shares({.top_k = 2, .top_p = 0.5F}, {0, 1, 0, 0});
  expect_shares({.min_p = 0.6F, .temperature = 100}, {0, 1, 0, 1});
}

TEST(Sampler, PenalizesRecentTokensOnceWhateverTheirSign) {
  const SamplingOptions options{.repeat_penalty = 2, .repeat_window = 2, .temperature = 0};
  EXPECT_EQ(draws(options, 1, {3, 2, 0}, {0})[0], 1);
  EXPECT_EQ(draws(options, 1, {-2, -3, -9}, {0})[0], 1);
  EXPECT_EQ(draws(options, 1, {3, 1, 0}, {0, 0})[0], 0);
  EXPECT_EQ(draws(options, 1, {3, 2, 0}, {0, 2, 2})[0], 0);
}

TEST(Sampler, TheSeedDecides) {
  EXPECT_EQ(draws({.seed = 5}, 50), draws({.seed = 5}, 50));
  EXPECT_NE(draws({.seed = 5}, 50), draws({.seed = 6}, 50));
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    EXPECT_THAT([&] { draws({}, 1, {0, bad, 1}); }, FailsWith("not finite")) << bad;
  }
}

}  // namespace
}  // namespace bitmill
