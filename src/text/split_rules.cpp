#include "text/split_rules.h"

#include <algorithm>

#include "text/unicode.h"

namespace bitmill {
namespace {

constexpr std::string_view kContractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";

// The patterns are spelled as in the models' own tokenizer.json.
std::vector<SplitRule> make_rules() {
  const std::string gpt2(kGpt2Pattern);
  const std::string contractions(kContractions);
  const std::string digit = R"(\p{N})";
  const std::string digits = R"(\p{N}{1,3})";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto gpt4_like = [&](const std::string& number) {
    return contractions + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" +
           spaces;
  };
  const auto by_case = [&](const std::string& ending, const std::string& number) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending + "|" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::string qwen35 =
      contractions + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces;
  const std::string seed =
      contractions + "|" + lead + R"(\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces;
  const std::string deepseek3 = R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)"
                                R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
                                spaces;
  const std::string bloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  const std::string three_digits = "[0-9][0-9][0-9]";

  return {
      {{"gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "exaone4", "granite-docling"}, {gpt2}},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
       {digit, gpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"},
       .patterns = {gpt4_like(digits)},
       .ignore_merges = true,
       .add_bos = true},
      {{"dbrx", "smaug-bpe", "chatglm-bpe"}, {gpt4_like(digits)}},
      {.names = {"glm4"}, .patterns = {gpt4_like(digits)}, .ignore_merges = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {gpt4_like(digit)}, .nfc = true},
      {{"stablelm2", "hunyuan", "megrez", "grok-2"}, {gpt4_like(digit)}},
      {.names = {"qwen35"}, .patterns = {qwen35}, .nfc = true},
      {.names = {"tekken", "pixtral"},
       .patterns = {by_case("", digit)},
       .ignore_merges = true,
       .add_bos = true},
      {{"gpt-4o", "llama4", "minimax-m2"}, {by_case(contractions + "?", digits)}},
      {{"seed-coder"}, {seed}},
      {{"deepseek-v3", "hunyuan-dense"},
       {digits, "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", deepseek3}},
      {{"deepseek-coder"},
       {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+",
        digit}},
      {{"bloom", "poro-chat", "gpt3-finnish"}, {bloom}},
      {{"viking"}, {bloom, digit}},
      {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", gpt2, three_digits}},
      {{"default"}, {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", three_digits}},
  };
}

const std::vector<SplitRule>& rules() {
  static const std::vector<SplitRule> table = make_rules();
  return table;
}

// Undoes the ways in which tokenizers respell a pattern without meaning another.
std::string usual_spelling(std::string_view pattern) {
  return replace_all(replace_all(replace_all(pattern, "\r", "\\r"), "\n", "\\n"),
                     "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", kContractions);
}

}  // namespace

const SplitRule* rule_named(std::string_view name) {
  for (const SplitRule& rule : rules()) {
    if (std::ranges::contains(rule.names, name)) return &rule;
  }
  return nullptr;
}

const SplitRule* rule_matching(std::span<const std::string> patterns, bool ignore_merges) {
  const SplitRule* nearest = nullptr;
  for (const SplitRule& rule : rules()) {
    if (!std::ranges::equal(patterns, rule.patterns, {}, usual_spelling)) continue;
    if (rule.ignore_merges == ignore_merges) return &rule;
    if (nearest == nullptr) nearest = &rule;
  }
  return nearest;
}

}  // namespace bitmill
