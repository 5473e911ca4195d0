#include "text/tokenizer.h"

#include <rapidcheck.h>

#include <algorithm>
#include <cmath>

#include "support/support.h"
#include "text/specs.h"

namespace bitmill {
namespace {

using testing::ElementsAre;
using Strings = std::vector<std::string>;

Strings pieces(const Tokenizer& tokenizer, std::string_view text,
               Specials specials = Specials::kParse) {
  Strings result;
  for (const Token token : tokenizer.encode(text, specials))
    result.push_back(tokenizer.piece(token));
  return result;
}

// As someone else's GGUF has it: scores and no merges. The earlier of `words` has the higher score.
Metadata sentence_piece_keys(const Strings& words) {
  TokenizerSpec spec;
  spec.byte_level = false;
  spec.always_prepend = true;
  push_added(spec, "<unk>", TokenType::kUnknown);
  push_added(spec, "<s>", TokenType::kControl);
  push_added(spec, "</s>", TokenType::kControl);
  for (int byte = 0; byte < 256; ++byte) push_token(spec, byte_token_text(byte), TokenType::kByte);
  for (const std::string& word : words) push_token(spec, word, TokenType::kNormal);
  for (Token id = 0; id < spec.size(); ++id) spec.scores.push_back(-static_cast<float>(id));
  Metadata metadata = keys_of(spec);
  metadata.erase("tokenizer.ggml.merges");
  metadata.erase("tokenizer.ggml.add_bos_token");
  return metadata;
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer(keys_of(byte_level_spec({"b c", "a b", "a a", "Ġ a"})));
  EXPECT_EQ(pieces(tokenizer, "abc aaa a"), (Strings{"a", "bc", " ", "aa", "a", " a"}));
  EXPECT_THAT(tokenizer.encode("abd", Specials::kParse), ElementsAre(257, 'd'));
  EXPECT_TRUE(tokenizer.encode("", Specials::kParse).empty());
}

TEST(Tokenizer, AgreesWithTheTextbookAlgorithm) {
  const Strings merges = {"a a", "b a", "aa b", "b b", "aa aa", "ba bb", "a ba", "aab ba"};
  const Tokenizer tokenizer(keys_of(byte_level_spec(merges)));
  EXPECT_TRUE(rc::check([&] {
    const auto word = *rc::gen::container<std::string>(rc::gen::element('a', 'b'));
    Strings parts;
    for (const char letter : word) parts.emplace_back(1, letter);
    for (const std::string& merge : merges) {
      for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
        if (parts[i] + " " + parts[i + 1] != merge) continue;
        parts[i] += parts[i + 1];
        parts.erase(parts.begin() + static_cast<Index>(i) + 1);
      }
    }
    RC_ASSERT(pieces(tokenizer, word) == parts);
  }));
}

TEST(Tokenizer, AnyBytesComeBack) {
  const Tokenizer bytes(keys_of(byte_level_spec({"Ã ©", "a b"}, "tekken")));
  const Tokenizer characters(sentence_piece_keys({"▁a", "▁", "a"}));
  EXPECT_TRUE(rc::check([&](const std::vector<char>& letters) {
    const std::string text = "a" + std::string(letters.begin(), letters.end());
    RC_ASSERT(bytes.decode(bytes.encode(text, Specials::kParse)) == text);
    RC_ASSERT(characters.decode(characters.encode(text, Specials::kParse)) == " " + text);
  }));
}

TEST(Tokenizer, EachRuleCutsInItsOwnPlaces) {
  const auto cut = [](const char* rule) {
    return pieces(Tokenizer(keys_of(byte_level_spec({"1 2", "12 1", "121 2", "a B"}, rule))),
                  "1212aB");
  };
  EXPECT_EQ(cut("gpt-2"), (Strings{"12", "12", "aB"}));
  EXPECT_EQ(cut("smollm"), (Strings{"1", "2", "1", "2", "aB"}));
  EXPECT_EQ(cut("llama-bpe"), (Strings{"121", "2", "aB"}));
  EXPECT_EQ(cut("tekken"), (Strings{"1", "2", "1", "2", "a", "B"}));
}

TEST(Tokenizer, TakesWholeWordsOnlyWhenItIgnoresMerges) {
  TokenizerSpec spec = byte_level_spec({});
  push_token(spec, "Ġab", TokenType::kNormal);
  EXPECT_EQ(pieces(Tokenizer(keys_of(spec)), " ab"), (Strings{" ", "a", "b"}));
  spec.ignore_merges = true;
  EXPECT_EQ(pieces(Tokenizer(keys_of(spec)), " ab"), Strings{" ab"});
}

TEST(Tokenizer, HonoursTheFlagsOfAddedTokens) {
  TokenizerSpec spec = byte_level_spec({});
  spec.nfc = true;
  push_added(spec, "<l>", TokenType::kControl, {.lstrip = true});
  push_added(spec, "<r>", TokenType::kControl, {.rstrip = true});
  push_added(spec, "<r>>", TokenType::kUserDefined);
  push_added(spec, "on", TokenType::kUserDefined, {.single_word = true});
  push_added(spec, "\u00E9t", TokenType::kUserDefined, {.normalized = true});
  const Tokenizer tokenizer(keys_of(spec));
  EXPECT_EQ(pieces(tokenizer, "a \u3000<l> <r>\n b"), (Strings{"a", "<l>", " ", "<r>", "b"}));
  EXPECT_EQ(pieces(tokenizer, "on,one"), (Strings{"on", ",", "o", "n", "e"}));
  EXPECT_EQ(pieces(tokenizer, "e\u0301t"), Strings{"\u00E9t"});
  EXPECT_EQ(pieces(tokenizer, "<l><r>>", Specials::kPlainText), (Strings{"<", "l", ">", "<r>>"}));
}

TEST(Tokenizer, MergesSentencePiecesByScore) {
  const Tokenizer tokenizer(
      sentence_piece_keys({"bc", "ab", "▁a", "c▁", "<s", "▁", "a", "b", "c", "<", "s", ">"}));
  EXPECT_EQ(pieces(tokenizer, "abc c b"), (Strings{" a", "bc", " ", "c ", "b"}));
  EXPECT_EQ(pieces(tokenizer, "é</s>a"), (Strings{" ", "\xC3", "\xA9", "</s>", " a"}));
  EXPECT_EQ(pieces(tokenizer, "<s>", Specials::kPlainText), (Strings{" ", "<s", ">"}));
  EXPECT_EQ(tokenizer.start_token(), 1);
  EXPECT_TRUE(tokenizer.is_stop(2));
  EXPECT_FALSE(tokenizer.is_stop(1));
}

// Quadratic time would take minutes over each of these.
TEST(Tokenizer, CopesWithEndlessWordsAndSpaces) {
  constexpr std::size_t kLength = 1 << 18;
  TokenizerSpec spec = byte_level_spec({"a a", "Ġ Ġ"}, "qwen2");
  spec.nfc = true;
  const Tokenizer tokenizer(keys_of(spec));
  const auto count = [&](const std::string& text) {
    return tokenizer.encode(text, Specials::kParse).size();
  };
  EXPECT_EQ(count(std::string(kLength, 'a')), kLength / 2);
  EXPECT_EQ(count(std::string(kLength, ' ') + " x"), kLength / 2 + 2);
  EXPECT_EQ(count(std::string(kLength, '\xFF')), kLength);
  EXPECT_EQ(count(replace_all(std::string(kLength / 4, 'x'), "x", "\u0307\u0323")), kLength);
}

TEST(Tokenizer, PassesOverIdsThatAreNoToken) {
  Metadata metadata = keys_of(byte_level_spec({}));
  metadata.set("tokenizer.ggml.eos_token_id", std::uint32_t{0xFFFFFFFF});
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(tokenizer.eos(), std::nullopt);
  EXPECT_EQ(tokenizer.piece(256), "");
  EXPECT_FALSE(tokenizer.is_stop(-1));
}

TEST(Tokenizer, RefusesBrokenKeysByName) {
  const auto refuses = [](Metadata metadata, const std::string& key, const Metadata::Value& value) {
    metadata.set(key, value);
    EXPECT_THAT([&] { return Tokenizer(metadata); }, FailsWith(key));
  };
  const Metadata bytes = keys_of(byte_level_spec({}));
  refuses(bytes, "tokenizer.ggml.model", std::string("bert"));
  refuses(bytes, "tokenizer.ggml.pre", std::string("novel"));
  refuses(bytes, "tokenizer.ggml.tokens", Strings());
  refuses(bytes, "tokenizer.ggml.tokens", Strings{std::string(kLongestToken + 1, 'a')});
  refuses(bytes, "tokenizer.ggml.token_type", std::vector<std::int32_t>{1});
  refuses(bytes, "tokenizer.bitmill.added_tokens", std::vector<std::int32_t>{16 * 256});
  refuses(bytes, "tokenizer.bitmill.prepend_scheme", std::uint32_t{3});
  refuses(sentence_piece_keys({}), "tokenizer.ggml.scores", std::vector<float>(3));
  refuses(sentence_piece_keys({}), "tokenizer.ggml.scores", std::vector<float>(259, NAN));
}

}  // namespace
}  // namespace bitmill
