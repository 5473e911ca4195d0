#include "text/hf_tokenizer.h"

#include "support/support.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace bitmill {
namespace {

using testing::ElementsAre;
using testing::Pointee;

constexpr std::string_view kByteLevel = R"({"type": "ByteLevel", "add_prefix_space": false})";

// Ids 0 to 4 are in the model, and 5 to 9 are added.
std::string byte_level_json(std::string_view pre_tokenizer = kByteLevel) {
  return replace_all(R"({"pre_tokenizer": PRE,
    "added_tokens": [{"content": "<|endoftext|>", "special": true}, {"content": "<|im_end|>"},
      {"content": "<stop>", "special": true}, {"content": "<halt>", "special": true},
      {"content": "<tool>", "rstrip": true}],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "Ġ": 3, "Ċ": 4}, "merges": [["a", "b"]]}})",
                     "PRE", pre_tokenizer);
}

constexpr std::string_view kSentencePiece = R"({
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
  "added_tokens": [{"content": "<s>", "special": true}],
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
  "model": {"byte_fallback": true, "unk_token": "<unk>", "merges": ["a a", "▁ a"],
    "vocab": {"<unk>": 0, "<s>": 1, "<0x0A>": 2, "▁": 3, "a": 4, "▁a": 5, "aa": 6}}})";

class HfTokenizer : public testing::Test {
 protected:
  Metadata import(Index rows = 0, Metadata metadata = {}) const {
    import_tokenizer(folder_.path(), rows, metadata);
    return metadata;
  }
  void SetUp() override { folder_.write("tokenizer.json", byte_level_json()); }

  TempFolder folder_;
};

std::vector<Token> ids(const Metadata& metadata, std::string_view text) {
  return Tokenizer(metadata).encode(text, Specials::kParse);
}

TEST_F(HfTokenizer, PadsTheListToTheEmbeddingRows) {
  const Metadata metadata = import(12);
  EXPECT_EQ(metadata.text("tokenizer.ggml.model"), "gpt2");
  EXPECT_EQ(metadata.text("tokenizer.ggml.pre"), "gpt-2");
  EXPECT_EQ(metadata.flag("tokenizer.ggml.add_bos_token"), false);
  EXPECT_EQ(metadata.array<std::string>("tokenizer.ggml.tokens")->back(), "[PAD11]");
  EXPECT_THAT(metadata.array<std::int32_t>("tokenizer.ggml.token_type"),
              Pointee(ElementsAre(1, 1, 1, 1, 1, 3, 3, 3, 3, 4, 5, 5)));
  EXPECT_THAT(ids(metadata, "ab <tool> a"), ElementsAre(2, 3, 9, 0));
}

TEST_F(HfTokenizer, ListsTokensThatHaveNoRow) {
  EXPECT_THAT([&] { import(8); },
              FailsWith("tokenizer.json", "8 embedding rows", "8 '<halt>', 9 '<tool>'"));
}

TEST_F(HfTokenizer, RefusesAnUnknownSplitUnlessARuleIsChosen) {
  folder_.write("tokenizer.json", byte_level_json(R"({"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "b+"}, "behavior": "Isolated"},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})"));
  EXPECT_THAT([&] { import(); },
              FailsWith("tokenizer.json", "b+", "--override-kv tokenizer.ggml.pre=str:NAME"));
  Metadata chosen;
  chosen.set("tokenizer.ggml.pre", std::string("qwen2"));
  const Metadata metadata = import(0, chosen);
  EXPECT_EQ(metadata.text("tokenizer.ggml.pre"), "qwen2");
  EXPECT_THAT(ids(metadata, "ab"), ElementsAre(0, 1));
}

TEST_F(HfTokenizer, CarriesEveryStop) {
  folder_.write("tokenizer_config.json",
                R"({"eos_token": {"content": "<|endoftext|>"}, "bos_token": null})");
  folder_.write("generation_config.json", R"({"eos_token_id": [6, 7]})");
  folder_.write("config.json", R"({"eos_token_id": 8, "bos_token_id": 5, "pad_token_id": -1})");
  const Metadata metadata = import();
  EXPECT_EQ(metadata.integer("tokenizer.ggml.eos_token_id"), 5);
  EXPECT_EQ(metadata.integer("tokenizer.ggml.bos_token_id"), 5);
  EXPECT_EQ(metadata.integer("tokenizer.ggml.padding_token_id"), std::nullopt);
  // llama.cpp knows <|im_end|> by name, so the two keys go to the others.
  EXPECT_EQ(metadata.integer("tokenizer.ggml.eot_token_id"), 7);
  EXPECT_EQ(metadata.integer("tokenizer.ggml.eom_token_id"), 8);
  EXPECT_THAT(metadata.array<Token>("tokenizer.ggml.eos_token_ids"),
              Pointee(ElementsAre(5, 6, 7, 8)));
  const Tokenizer tokenizer(metadata);
  for (Token id = 0; id < tokenizer.size(); ++id)
    EXPECT_EQ(tokenizer.is_stop(id), id >= 5 && id <= 8);
}

TEST_F(HfTokenizer, ScoresFollowTheMergeOrder) {
  folder_.write("tokenizer.json", kSentencePiece);
  Metadata metadata = import();
  EXPECT_EQ(metadata.text("tokenizer.ggml.model"), "llama");
  EXPECT_EQ(Tokenizer(metadata).start_token(), 1);
  EXPECT_THAT(ids(metadata, "aa a\nzz<s>a"), ElementsAre(3, 6, 5, 2, 0, 1, 4));
  metadata.erase("tokenizer.ggml.merges");
  EXPECT_THAT(ids(metadata, "aa a"), ElementsAre(3, 6, 5));
}

TEST_F(HfTokenizer, FindsTheChatTemplateWhereverItIs) {
  folder_.write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(import().text("tokenizer.chat_template"), "processor");
  folder_.write("tokenizer_config.json", R"({"chat_template": [
    {"name": "tool-use", "template": "tools"}, {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(import().text("tokenizer.chat_template"), "plain");
  EXPECT_EQ(import().text("tokenizer.chat_template.tool_use"), "tools");
  folder_.write("chat_template.jinja", "file");
  EXPECT_EQ(import().text("tokenizer.chat_template"), "file");
}

TEST_F(HfTokenizer, ExportComesBackAsTheSameKeys) {
  folder_.write("generation_config.json", R"({"eos_token_id": [5, 6]})");
  folder_.write("tokenizer_config.json",
                R"({"chat_template": [{"name": "rag", "template": "x"}]})");
  for (const std::string& json : {byte_level_json(), std::string(kSentencePiece)}) {
    folder_.write("tokenizer.json", json);
    const Metadata before = import(16);
    const TempFolder exported;
    export_tokenizer(before, exported.path());
    Metadata after;
    import_tokenizer(exported.path(), 16, after);
    EXPECT_TRUE(before.entries() == after.entries());
  }
}

TEST_F(HfTokenizer, NamesTheFileAndTheFault) {
  const auto refuses = [&](std::string_view from, std::string_view to, const char* cause) {
    folder_.write("tokenizer.json", replace_all(byte_level_json(), from, to));
    EXPECT_THAT([&] { import(); }, FailsWith("tokenizer.json", cause));
  };
  refuses("BPE", "Unigram", "Unigram");
  refuses(R"("b": 1)", R"("b": 0)", "both have id 0");
  refuses(R"("b": 1)", R"("b": 9999999999)", "the limit");
  refuses(R"("b": 1)", R"("b": "1")", "not an integer");
  refuses(R"(["a", "b"])", R"(["b", "a"])", "not in the vocabulary");
  refuses(R"({"pre)", R"({"normalizer": {"type": "Lowercase"}, "pre)", "Lowercase");
  refuses(kByteLevel, "null", "neither byte-level nor");
  refuses("vocab", "words", "vocab");
  std::filesystem::remove(folder_ / "tokenizer.json");
  EXPECT_THAT([&] { import(); }, FailsWith("no tokenizer.json or tokenizer.model"));
}

}  // namespace
}  // namespace bitmill
