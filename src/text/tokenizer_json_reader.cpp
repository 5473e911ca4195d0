#include <algorithm>
#include <unordered_map>

#include "text/bpe/merges.h"
#include "text/split_rules.h"
#include "text/tokenizer_json.h"
#include "text/unicode.h"

namespace bitmill {
namespace {

// The steps of a normalizer, pre-tokenizer or post-processor, with sequences opened out.
std::vector<const Json*> steps_of(const Json& stage, const char* list_key) {
  if (stage.is_null()) return {};
  if (stage.at("type") != "Sequence") return {&stage};
  std::vector<const Json*> steps;
  for (const Json& inner : stage.at(list_key)) {
    std::ranges::copy(steps_of(inner, list_key), std::back_inserter(steps));
  }
  return steps;
}

std::string text_at(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_null() ? "" : value.get<std::string>();
}

void place_token(TokenizerSpec& spec, Index id, const std::string& text, TokenType type) {
  if (id < 0 || id >= kMostTokens) {
    fail("token '{:.80}' has id {}; the limit is {}", text, id, kMostTokens - 1);
  }
  if (text.size() > kLongestToken)
    fail("token {} is over the limit of {} bytes", id, kLongestToken);
  if (id >= spec.size()) {
    spec.tokens.resize(id + 1);
    spec.types.resize(id + 1, TokenType::kUnused);
  }
  if (spec.types[id] != TokenType::kUnused && spec.tokens[id] != text) {
    fail("tokens '{:.80}' and '{:.80}' both have id {}", spec.tokens[id], text, id);
  }
  spec.tokens[id] = text;
  spec.types[id] = type;
}

// Returns whether it turns spaces into marks.
bool read_normalizer(const Json& normalizer, TokenizerSpec& spec) {
  bool marks_spaces = false;
  for (const Json* step : steps_of(normalizer, "normalizers")) {
    const std::string type = step->at("type");
    if (type == "NFC") {
      spec.nfc = true;
    } else if (type == "Prepend" && text_at(*step, "prepend") == kSpaceMark) {
      spec.always_prepend = true;
    } else if (type == "Replace" && text_at(step->at("pattern"), "String") == " " &&
               text_at(*step, "content") == kSpaceMark) {
      marks_spaces = true;
    } else {
      fail("the normalizer {:.200} is not supported", step->dump());
    }
  }
  return marks_spaces;
}

void read_metaspace(const Json& step, TokenizerSpec& spec) {
  if (step.value("split", true)) spec.split_patterns = {fmt::format("{0}[^{0}]*", kSpaceMark)};
  if (spec.always_prepend) return;
  const std::string scheme = text_at(step, "prepend_scheme");
  if (scheme == "never" || member(step, "add_prefix_space") == false) {
    spec.prepend_scheme = PrependScheme::kNever;
  } else {
    spec.prepend_scheme = scheme == "first" ? PrependScheme::kFirst : PrependScheme::kAlways;
  }
}

// A pattern whose matches and gaps are the pieces that this step makes, if there is one.
std::optional<std::string> pattern_of(const Json& step) {
  const std::string type = step.at("type");
  if (type == "Digits") return step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)";
  if (type != "Split") return std::nullopt;
  std::string pattern = text_at(step.at("pattern"), "Regex");
  const std::string behavior = step.at("behavior");
  // Keeping only the matches is the same thing for a pattern that leaves no gaps.
  const bool leaves_no_gaps =
      pattern.ends_with(R"(|\s+)") && rule_matching({&pattern, 1}, false) != nullptr;
  const bool keeps_matches = behavior == "Removed" && step.value("invert", false);
  if (pattern.empty() || (behavior != "Isolated" && !(keeps_matches && leaves_no_gaps))) {
    return std::nullopt;
  }
  return pattern;
}

// False if patterns cannot express the steps.
bool read_byte_level_steps(std::span<const Json* const> steps, TokenizerSpec& spec) {
  const Json& last = *steps.back();
  if (last.at("type") != "ByteLevel" || steps.size() > kMostSplitPatterns) return false;
  std::vector<std::string> patterns;
  for (const Json* step : steps.first(steps.size() - 1)) {
    const auto pattern = pattern_of(*step);
    if (!pattern) return false;
    patterns.push_back(*pattern);
  }
  if (last.value("add_prefix_space", true)) {
    if (!patterns.empty()) return false;
    spec.prepend_scheme = PrependScheme::kAlways;
  }
  if (last.value("use_regex", true)) patterns.emplace_back(kGpt2Pattern);
  spec.split_patterns = std::move(patterns);
  return true;
}

void choose_rule(const Json& pre_tokenizer, const std::optional<std::string>& chosen_rule,
                 TokenizerSpec& spec) {
  const bool understood = read_byte_level_steps(steps_of(pre_tokenizer, "pretokenizers"), spec);
  if (chosen_rule) {
    spec.rule_name = *chosen_rule;
    const SplitRule* rule = rule_named(spec.rule_name);
    if (!understood && rule != nullptr) spec.split_patterns = rule->patterns;
    return;
  }
  const SplitRule* rule = rule_matching(spec.split_patterns, spec.ignore_merges);
  if (rule == nullptr || spec.prepend_scheme) {
    fail(
        "no rule of llama.cpp splits text as this pre-tokenizer does, so it would get other "
        "tokens: "
        "{:.600}\nTo use the nearest rule anyway, add --override-kv {}=str:NAME (such as gpt-2, "
        "llama-bpe or qwen2)",
        pre_tokenizer.dump(), kSplitRuleKey);
  }
  spec.rule_name = rule->names.front();
}

void read_splitting(const Json& document, const std::optional<std::string>& chosen_rule,
                    TokenizerSpec& spec) {
  bool marks_spaces = read_normalizer(member(document, "normalizer"), spec);
  const Json& pre_tokenizer = member(document, "pre_tokenizer");
  const auto steps = steps_of(pre_tokenizer, "pretokenizers");
  spec.byte_level =
      std::ranges::any_of(steps, [](auto* step) { return step->at("type") == "ByteLevel"; });
  if (spec.byte_level) {
    if (marks_spaces || spec.always_prepend)
      fail("byte-level BPE with space marks is not supported");
    return choose_rule(pre_tokenizer, chosen_rule, spec);
  }
  for (const Json* step : steps) {
    const std::string type = step->at("type");
    // Gemma splits at spaces, of which none is left by then.
    if (type == "Split" && marks_spaces && text_at(step->at("pattern"), "String") == " ") continue;
    if (type != "Metaspace" || text_at(*step, "replacement") != kSpaceMark) {
      fail("the pre-tokenizer {:.200} is not supported outside byte-level BPE", step->dump());
    }
    read_metaspace(*step, spec);
    marks_spaces = true;
  }
  if (!marks_spaces || member(document.at("model"), "byte_fallback") != true) {
    fail("this BPE is neither byte-level nor in SentencePiece's style with byte fallback");
  }
  spec.rule_name = chosen_rule.value_or(spec.rule_name);
}

void read_vocabulary(const Json& model, TokenizerSpec& spec) {
  for (const auto& [text, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
    if (!id.is_number_integer()) fail("token '{:.80}' has an id that is not an integer", text);
    const bool is_byte = !spec.byte_level && byte_of_token(text);
    place_token(spec, id.get<Index>(), text, is_byte ? TokenType::kByte : TokenType::kNormal);
  }
  for (const Json& merge : model.at("merges")) {
    if (merge.is_string()) {
      spec.merges.push_back(merge);
      continue;
    }
    std::string line = merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
    // No word has a plain space in it, so a merge with one never applies.
    if (std::ranges::count(line, ' ') == 1) spec.merges.push_back(std::move(line));
  }
  const auto merges = list_merges(spec, Vocabulary(spec.tokens));
  if (merges.size() < spec.merges.size()) {
    fail("{} of the merges need tokens that are not in the vocabulary",
         spec.merges.size() - merges.size());
  }
  if (!spec.byte_level) spec.scores = scores_from(merges, spec.size());
}

// `tokenizers` disregards the ids in this list, and numbers new tokens in order.
void read_added_tokens(const Json& document, TokenizerSpec& spec) {
  const Json& vocab = document.at("model").at("vocab");
  std::unordered_map<std::string, Index> ids;
  Index next_id = std::ssize(vocab);
  for (const Json& description : member(document, "added_tokens")) {
    const std::string text = description.at("content");
    if (text.empty() || ids.contains(text)) continue;
    const Index id = ids[text] = vocab.value(text, next_id);
    next_id = std::max(next_id, id + 1);
    add_token(spec, id, description);
  }
  const auto unknown = vocab.find(text_at(document.at("model"), "unk_token"));
  if (unknown != vocab.end()) {
    spec.unknown = unknown->get<Token>();
    spec.types[unknown->get<Token>()] = TokenType::kUnknown;
  }
}

const Json* framing_template(const Json& document) {
  for (const Json* step : steps_of(member(document, "post_processor"), "processors")) {
    if (step->at("type") == "TemplateProcessing") return step;
    if (step->at("type") != "ByteLevel")
      fail("the post-processor {:.200} is not supported", step->dump());
  }
  return nullptr;
}

void read_framing(const Json& processor, TokenizerSpec& spec) {
  bool after_text = false;
  for (const Json& item : processor.at("single")) {
    if (item.contains("Sequence")) {
      after_text = true;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const Json& entry : processor.at("special_tokens").at(name).at("ids")) {
      bool& adds = after_text ? spec.add_eos : spec.add_bos;
      if (adds)
        fail("the post-processor adds several tokens at one end of a text, which GGUF cannot say");
      const Index id = entry.is_number_integer() ? entry.get<Index>() : -1;
      if (id < 0 || id >= spec.size())
        fail("the post-processor adds '{:.80}', which is not a token", name);
      adds = true;
      (after_text ? spec.eos : spec.bos) = static_cast<Token>(id);
    }
  }
}

}  // namespace

const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found != object.end() ? *found : null;
}

void add_token(TokenizerSpec& spec, Index id, const Json& description) {
  std::string text = description.at("content");
  const auto wrapped = [&](std::string_view open, std::string_view close) {
    return text.starts_with(open) && text.ends_with(close);
  };
  const bool special = description.value("special", false);
  const bool normalized = description.value("normalized", !special);
  TokenType type = TokenType::kUserDefined;
  if (special || wrapped("<|", "|>") || wrapped("<\uFF5C", "\uFF5C>")) {
    type = TokenType::kControl;
  } else if (!spec.byte_level && text.contains(kSpaceMark)) {
    // llama.cpp looks for a user-defined token in text that still has its spaces. One that merges
    // can make, like Gemma's runs of spaces, is best left to them.
    if (id >= 0 && id < spec.size() && spec.types[id] != TokenType::kUnused) {
      type = TokenType::kNormal;
    } else if (normalized && !spec.prepend_scheme) {
      text = replace_all(text, kSpaceMark, " ");
    }
  }
  place_token(spec, id, text, type);
  spec.added.push_back({static_cast<Token>(id), description.value("lstrip", false),
                        description.value("rstrip", false), description.value("single_word", false),
                        normalized});
}

bool has_framing_template(const Json& document) { return framing_template(document) != nullptr; }

TokenizerSpec spec_from_json(const Json& document, const std::optional<std::string>& chosen_rule) {
  const Json& model = document.at("model");
  if (model.value("type", "BPE") != "BPE" || !model.contains("merges")) {
    fail("the model is {:.40}; only BPE is supported", model.value("type", "not BPE"));
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_at(model, key).empty()) fail("BPE with {} is not supported", key);
  }
  TokenizerSpec spec;
  spec.ignore_merges = member(model, "ignore_merges") == true;
  read_splitting(document, chosen_rule, spec);
  read_vocabulary(model, spec);
  read_added_tokens(document, spec);
  if (spec.size() == 0) fail("the vocabulary is empty");
  if (const Json* processor = framing_template(document)) read_framing(*processor, spec);
  return spec;
}

}  // namespace bitmill
