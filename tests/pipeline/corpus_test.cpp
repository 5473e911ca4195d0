#include "pipeline/corpus.h"

#include <sstream>
#include <unordered_set>

#include "pipeline/built_in_text.h"
#include "pipeline/calibration.h"
#include "pipeline/continuations.h"
#include "support/support.h"
#include "support/tiny_model.h"

namespace bitmill {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::Le;
using testing::SizeIs;

std::vector<std::string> runs_of_words(std::string_view text) {
  constexpr std::size_t kLength = 8;
  std::istringstream stream{std::string(text)};
  const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
  std::vector<std::string> runs;
  for (std::size_t first = 0; first + kLength <= words.size(); ++first) {
    std::string& run = runs.emplace_back();
    for (std::size_t i = 0; i < kLength; ++i) run.append(words[first + i]).append(" ");
  }
  return runs;
}

TEST(BuiltInText, CalibrationSharesNoRunOfWordsWithTheCheck) {
  const std::vector<std::string> runs = runs_of_words(built_in::check());
  const std::unordered_set<std::string> checked(runs.begin(), runs.end());
  ASSERT_GT(checked.size(), 1000U);
  std::vector<std::string_view> files{built_in::seeds()};
  for (const std::string_view file : built_in::calibration_files()) files.push_back(file);
  for (const std::string_view file : files) {
    for (const std::string& run : runs_of_words(file)) EXPECT_FALSE(checked.contains(run)) << run;
  }
}

class CorpusTest : public testing::Test {
 protected:
  static constexpr Index kContext = 64;

  TempFolder folder_;
  Checkpoint model_ = open_checkpoint({TinyModel{.context = kContext}.write(folder_ / "model")});
  Corpus corpus_{model_, 512};
};

TEST_F(CorpusTest, NoTextIsEmptyOrLongerThanTheContextOfTheModel) {
  for (const auto& texts : {corpus_.built_in(5000), corpus_.seeds(), corpus_.check(99, 999)}) {
    EXPECT_THAT(texts, AllOf(SizeIs(Gt(1)), Each(SizeIs(AllOf(Gt(0), Le(kContext))))));
  }
  EXPECT_THAT(corpus_.check(3, 10), ElementsAre(SizeIs(10), SizeIs(10), SizeIs(10)));
}

TEST_F(CorpusTest, GivesTheTokensThatAreAskedFor) {
  for (const Index tokens : {1, 63, 64, 65, 5000}) {
    EXPECT_EQ(token_count(corpus_.built_in(tokens)), tokens);
  }
}

TEST_F(CorpusTest, ConversationsGoThroughTheTemplate) {
  std::string all;
  for (const Text& text : corpus_.built_in(30000)) all += corpus_.tokenizer().decode(text);
  EXPECT_THAT(all, testing::HasSubstr("<s>user: "));
  EXPECT_THAT(all, testing::Not(testing::HasSubstr("%%user")));
}

TEST_F(CorpusTest, FilesShareTheTokensAndAShortOneLeavesItsShareToTheOthers) {
  const std::vector<std::filesystem::path> files{folder_.write("a", std::string(1000, 'a')),
                                                 folder_.write("b", std::string(1000, 'b')),
                                                 folder_.write("c", std::string(10, 'c'))};
  std::map<Token, Index> counts;
  for (const Text& text : corpus_.from_files(files, 4 * kContext + 10)) {
    for (const Token token : text) ++counts[token];
  }
  EXPECT_EQ(counts, (std::map<Token, Index>{{'a', 2 * kContext}, {'b', 2 * kContext}, {'c', 10}}));
}

TEST_F(CorpusTest, NamesAnEmptyFile) {
  const std::vector<std::filesystem::path> files{folder_.write("empty.txt", "")};
  EXPECT_THAT([&] { corpus_.from_files(files, 100); }, FailsWith("empty.txt"));
}

TEST_F(CorpusTest, TheModelWritesSomeOfTheTextFromDefaultEffortUp) {
  const CalibrationOptions options{.files = {}, .tokens = 16 * kContext};
  EXPECT_EQ(gather_calibration(model_, corpus_, options, Effort::kFast).texts,
            corpus_.built_in(options.tokens));

  auto [texts, continuations] = gather_calibration(model_, corpus_, options, Effort::kDefault);
  std::ranges::copy(write_continuations(model_, corpus_, continuations), std::back_inserter(texts));
  EXPECT_NE(texts, corpus_.built_in(options.tokens));
  EXPECT_THAT(texts, Each(SizeIs(Le(kContext))));
  EXPECT_NEAR(token_count(texts), options.tokens, kContext);
}

}  // namespace
}  // namespace bitmill
