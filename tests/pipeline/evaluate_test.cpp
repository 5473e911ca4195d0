#include "pipeline/evaluate.h"

#include "model/engine.h"
#include "support/support.h"
#include "support/tiny_model.h"

namespace bitmill {
namespace {

// Has no "th", so each byte is a token. There are two chunks, and some is left over.
constexpr std::string_view kText = "A mill grinds grain into flour for bread.";
constexpr Index kContext = 16;

// The model's log-probabilities after `text`, by the definition.
std::vector<double> predict(const ModelLocation& location, std::string_view text) {
  const Checkpoint model = open_checkpoint(location);
  Engine engine(model);
  Sequence sequence(engine.config());
  const Text tokens(text.begin(), text.end());
  const Feed feed{&sequence, tokens};
  const std::span<float> logits = engine.advance({&feed, 1}).row(0);
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit});
  std::vector<double> result(logits.begin(), logits.end());
  for (double& value : result) value -= std::log(total);
  return result;
}

class Evaluate : public testing::Test {
 protected:
  Evaluate() {
    options_.original = original_;
    options_.text = {"bread.txt", std::string(kText)};
    options_.chunking.context = kContext;
  }

  TempFolder folder_;
  ModelLocation original_{TinyModel{}.write(folder_ / "original")};
  EvaluateOptions options_;
};

TEST_F(Evaluate, AModelIsNoDistanceFromItself) {
  options_.models = {original_};
  const Comparison comparison = evaluate(options_);
  const Score& score = comparison.models.at(0);
  EXPECT_NEAR(score.divergence.value().kl.mean, 0, 1e-6);
  EXPECT_EQ(score.divergence.value().top1.mean, 1);
  EXPECT_NEAR(score.perplexity.mean / comparison.original_perplexity.value().mean, 1, 1e-5);
}

TEST_F(Evaluate, ScoresTheSecondHalfOfEachWholeChunk) {
  const ModelLocation other{TinyModel{.seed = 2}.write(folder_ / "other")};
  double loss = 0;
  double kl = 0;
  constexpr Index kScored = 14;
  for (const std::string_view chunk : {kText.substr(0, kContext), kText.substr(kContext)}) {
    for (Index next = kContext / 2 + 1; next < kContext; ++next) {
      const std::vector<double> p = predict(original_, chunk.substr(0, next));
      const std::vector<double> q = predict(other, chunk.substr(0, next));
      loss -= q[chunk[next]];
      for (std::size_t i = 0; i < p.size(); ++i) kl += std::exp(p[i]) * (p[i] - q[i]);
    }
  }
  options_.models = {other};
  const Comparison comparison = evaluate(options_);
  EXPECT_EQ(comparison.scored_tokens, kScored);
  EXPECT_NEAR(std::log(comparison.models.at(0).perplexity.mean), loss / kScored, 2e-3);
  EXPECT_NEAR(comparison.models.at(0).divergence.value().kl.mean, kl / kScored, 2e-3);
}

TEST_F(Evaluate, RefusesChunksThatTheTextOrTheModelIsTooShortFor) {
  options_.models = {original_};
  options_.chunking.context = 64;
  EXPECT_THAT([&] { evaluate(options_); }, FailsWith("bread.txt", "41 tokens"));
  options_.models = {{TinyModel{.context = 8}.write(folder_ / "forgetful")}};
  options_.chunking.context = kContext;
  EXPECT_THAT([&] { evaluate(options_); }, FailsWith("forgetful", "context is 8"));
}

}  // namespace
}  // namespace bitmill
