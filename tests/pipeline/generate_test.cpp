#include "pipeline/generate.h"

#include "support/support.h"
#include "support/tiny_model.h"

namespace bitmill {
namespace {

// After each letter of this comes the next, whatever came before; after the last, the stop token.
constexpr std::string_view kRecital = ":abcdefghijklmnop";

Checkpoint reciting_model(const std::filesystem::path& folder) {
  const TinyModel model{.layers = 1};
  TinyModel::Weights weights = model.weights();
  for (auto& [name, tensor] : weights) {
    // With layers that add nothing, the head sees the embedding.
    std::vector<float> values(tensor.elements(), tensor.shape.size() == 1 ? 1 : 0);
    for (std::size_t i = 0; i < kRecital.size(); ++i) {
      const Token next = i + 1 < kRecital.size() ? kRecital[i + 1] : TinyModel::kEos;
      if (name == "model.embed_tokens.weight") values[kRecital[i] * model.width + i] = 1;
      if (name == "lm_head.weight") values[next * model.width + i] = 10;
    }
    tensor = float_tensor(name, tensor.shape, values);
  }
  return open_checkpoint({model.write(folder, weights)});
}

class Generate : public testing::Test {
 protected:
  // Also checks that what was streamed is what is returned.
  Reply complete(std::string_view prompt) const {
    std::string streamed;
    Reply reply = Generator(model_, options_).complete(prompt, [&](std::string_view piece) {
      streamed += piece;
    });
    EXPECT_EQ(streamed, reply.text);
    return reply;
  }

  TempFolder folder_;
  Checkpoint model_ = reciting_model(folder_ / "model");
  GenerateOptions options_;
};

TEST_F(Generate, EndsAtTheStopToken) {
  const Reply reply = complete("abc");
  EXPECT_EQ(reply.text, "defghijklmnop");
  EXPECT_EQ(reply.end, Reply::End::kStop);
}

TEST_F(Generate, EndsBeforeAStopTextOfSeveralTokens) {
  options_.stop_texts = {"mno", "ghi"};
  const Reply reply = complete("a");
  EXPECT_EQ(reply.text, "bcdef");
  EXPECT_EQ(reply.end, Reply::End::kStop);
}

TEST_F(Generate, ReleasesWhatOnlyBeganLikeAStopText) {
  options_.stop_texts = {"cdX", "opX"};
  EXPECT_EQ(complete("a").text, "bcdefghijklmnop");
}

TEST_F(Generate, EndsAtTheLimitOfTokens) {
  options_.most_tokens = 3;
  const Reply reply = complete("a");
  EXPECT_EQ(reply.text, "bcd");
  EXPECT_EQ(reply.end, Reply::End::kLength);
}

TEST_F(Generate, EndsWhenTheContextIsFullAndRefusesAPromptThatFillsIt) {
  options_.context = 6;
  const Reply reply = complete("abcd");
  EXPECT_EQ(reply.text, "ef");
  EXPECT_EQ(reply.end, Reply::End::kContext);
  EXPECT_THAT([&] { complete("abcdef"); }, FailsWith("6 tokens", "context of 6"));
}

TEST_F(Generate, LeavesOutTheOldestTurnsOfAChatThatIsTooLong) {
  options_.context = 64;
  const ChatMessage system{"system", "Hi"};
  const ChatMessage question{"user", "Go on"};
  const Reply brief = Generator(model_, options_).chat({system, question}, nullptr);
  const Reply cut =
      Generator(model_, options_)
          .chat({system, {"user", std::string(99, 'x')}, {"assistant", "y"}, question}, nullptr);
  EXPECT_EQ(cut.text, kRecital.substr(1));
  EXPECT_EQ(cut.prompt_tokens, brief.prompt_tokens);
}

TEST_F(Generate, RunsOnlyWhatIsNewInAPromptWithTheSameResult) {
  const Checkpoint model = open_checkpoint({TinyModel{}.write(folder_ / "random")});
  options_.sampling.temperature = 0;
  options_.most_tokens = 8;
  Generator used(model, options_);
  used.complete("Once upon a time", nullptr);
  const Reply reply = used.complete("Once upon a mill", nullptr);
  EXPECT_EQ(reply.prompt_tokens, 4);
  EXPECT_EQ(reply.tokens, Generator(model, options_).complete("Once upon a mill", nullptr).tokens);
}

}  // namespace
}  // namespace bitmill
