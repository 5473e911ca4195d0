#include "model/engine.h"
#include "model/layer_stream.h"
#include "support/families.h"
#include "support/numeric.h"
#include "support/support.h"

namespace bitmill {
namespace {

// Sums are taken in different orders, which now and then rounds a 16-bit key the other way.
constexpr double kTolerance = 2e-3;

Text random_text(Index length, unsigned seed) {
  std::mt19937 random(seed);
  Text text(length);
  for (Token& token : text) token = static_cast<Token>(random() % 256);
  return text;
}

ConstMatrixView feed(Engine& engine, Sequence& sequence, std::span<const Token> tokens) {
  const Feed only{&sequence, tokens};
  return engine.advance({&only, 1});
}

TinyModel with_long_context(TinyModel model) {
  model.context = 2 * kBatchTokens;
  return model;
}

class ForwardPass : public testing::TestWithParam<std::string> {
 protected:
  // The logits after every token of each text, a layer at a time.
  Matrix streamed_logits(const std::vector<Text>& texts) const {
    Forward forward(model_);
    const ModelConfig& config = forward.config();
    LayerStream stream(model_, forward, texts);
    Progress progress("Streaming", static_cast<double>(token_count(texts) * config.layers));
    for (Index i = 0; i < config.layers; ++i) {
      stream.run(load_layer(model_, config, i, load_as_stored), progress);
    }
    Matrix logits(token_count(texts), config.vocabulary);
    forward.run_head(load_head(model_, config, load_as_stored), stream.states(), logits.view());
    return logits;
  }

  // Of one row of logits, from what should follow `text`.
  double error_after(const Text& text, ConstMatrixView logits) const {
    const Matrix expected = streamed_logits({text});
    return relative_error(logits, expected.view().row_range(std::ssize(text) - 1, 1));
  }

  TempFolder folder_;
  Checkpoint model_ = open_family(with_long_context(family_member(GetParam())), folder_ / "model");
  Engine engine_{model_};
  Sequence sequence_{engine_.config()};
};

INSTANTIATE_TEST_SUITE_P(Architectures, ForwardPass,
                         testing::Values("llama", "qwen2", "qwen3", "gpt2", "gemma2", "gemma4_text",
                                         "mixtral", "qwen3_5_text"),
                         [](const auto& test) { return test.param; });

TEST_P(ForwardPass, TokenByTokenIsTheSameAsStreamingWhileTheCacheGrows) {
  const Text text = random_text(kBatchTokens + 9, 1);
  const Matrix expected = streamed_logits({text});
  for (Index i = 0; i < std::ssize(text); ++i) {
    const ConstMatrixView logits = feed(engine_, sequence_, std::span(text).subspan(i, 1));
    ASSERT_LT(relative_error(logits, expected.view().row_range(i, 1)), kTolerance) << i;
  }
  EXPECT_EQ(sequence_.length(), std::ssize(text));
}

TEST_P(ForwardPass, APromptMayEndOnEitherSideOfTheEdgeOfABatch) {
  const Text text = random_text(kBatchTokens + 1, 2);
  const Matrix expected = streamed_logits({text});
  for (const Index length : {kBatchTokens - 1, kBatchTokens, kBatchTokens + 1}) {
    Sequence sequence(engine_.config());
    const ConstMatrixView logits = feed(engine_, sequence, std::span(text).first(length));
    EXPECT_LT(relative_error(logits, expected.view().row_range(length - 1, 1)), kTolerance)
        << length;
  }
}

TEST_P(ForwardPass, TextsInOneBatchDoNotSeeEachOther) {
  // The fourth straddles the edge of the batch.
  std::vector<Text> texts;
  for (const Index length : {200, 2, 290, 40, 7}) texts.push_back(random_text(length, length));
  std::vector<Sequence> sequences;
  std::vector<Feed> prompts;
  std::vector<Feed> last_tokens;
  sequences.reserve(texts.size());
  for (const Text& text : texts) {
    Sequence* sequence = &sequences.emplace_back(engine_.config());
    prompts.push_back({sequence, std::span(text).first(text.size() - 1)});
    last_tokens.push_back({sequence, std::span(text).last(1)});
  }
  engine_.advance(prompts);
  const ConstMatrixView logits = engine_.advance(last_tokens);
  const Matrix streamed = streamed_logits(texts);
  Index end = 0;
  for (Index i = 0; i < std::ssize(texts); ++i) {
    end += std::ssize(texts[i]);
    const ConstMatrixView row = logits.row_range(i, 1);
    EXPECT_LT(error_after(texts[i], row), kTolerance) << i;
    EXPECT_LT(relative_error(row, streamed.view().row_range(end - 1, 1)), kTolerance) << i;
  }
}

TEST_P(ForwardPass, TruncatingForgetsTheRest) {
  const Text first = random_text(50, 3);
  const Text ending = random_text(5, 4);
  feed(engine_, sequence_, first);
  sequence_.truncate(99);
  EXPECT_EQ(sequence_.length(), 50);

  sequence_.truncate(21);
  const ConstMatrixView logits = feed(engine_, sequence_, ending);
  Text second(first.begin(), first.begin() + 21);
  second.insert(second.end(), ending.begin(), ending.end());
  EXPECT_LT(error_after(second, logits), kTolerance);
  // What is kept does matter, so the tolerance would have shown a leak.
  EXPECT_GT(error_after(ending, logits), 20 * kTolerance);
}

TEST_P(ForwardPass, ASequenceMayTakeAllOrPartOfAnother) {
  const Text text = random_text(100, 5);
  feed(engine_, sequence_, std::span(text).first(90));
  for (const Index shared : {90, 70}) {
    Sequence copy(engine_.config());
    feed(engine_, copy, std::span(text).first(3));
    copy.extend_from(sequence_, shared);
    EXPECT_LT(error_after(text, feed(engine_, copy, std::span(text).subspan(shared))), kTolerance);
  }
}

TEST(LongRope, ATextThatOutgrowsTheShortContextStartsAgainWithTheLongFactors) {
  const TempFolder folder;
  const auto logits_after = [&](float short_factor, std::initializer_list<Index> feeds) {
    TinyModel tiny = family_member("phi3");
    tiny.settings["original_max_position_embeddings"] = 20;
    tiny.settings["rope_scaling"] = {
        {"type", "longrope"}, {"long_factor", {3, 9}}, {"short_factor", {short_factor, 1}}};
    const Checkpoint model =
        open_family(tiny, folder / std::to_string(short_factor + feeds.size()));
    Engine engine(model);
    Sequence sequence(engine.config());
    const Text text = random_text(21, 6);
    Matrix logits(1, tiny.vocabulary);
    for (const Index count : feeds) {
      cpu_device().copy(feed(engine, sequence, std::span(text).subspan(sequence.length(), count)),
                        logits.view());
    }
    return logits;
  };
  EXPECT_GT(relative_error(logits_after(1, {20}).view(), logits_after(5, {20}).view()),
            20 * kTolerance);
  EXPECT_LT(relative_error(logits_after(10, {20, 1}).view(), logits_after(15, {21}).view()),
            kTolerance);
}

}  // namespace
}  // namespace bitmill
