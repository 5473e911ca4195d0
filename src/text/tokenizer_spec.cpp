#include "text/tokenizer_spec.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/progress.h"
#include "text/split_rules.h"

namespace bitmill {
namespace {

constexpr std::string_view kModel = "tokenizer.ggml.model";
constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
constexpr std::string_view kTypes = "tokenizer.ggml.token_type";
constexpr std::string_view kMerges = "tokenizer.ggml.merges";
constexpr std::string_view kScores = "tokenizer.ggml.scores";
constexpr std::string_view kBos = "tokenizer.ggml.bos_token_id";
constexpr std::string_view kEos = "tokenizer.ggml.eos_token_id";
constexpr std::string_view kEot = "tokenizer.ggml.eot_token_id";
constexpr std::string_view kEom = "tokenizer.ggml.eom_token_id";
constexpr std::string_view kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr std::string_view kPadding = "tokenizer.ggml.padding_token_id";
constexpr std::string_view kStops = "tokenizer.ggml.eos_token_ids";  // Ollama's.
constexpr std::string_view kAddBos = "tokenizer.ggml.add_bos_token";
constexpr std::string_view kAddEos = "tokenizer.ggml.add_eos_token";
constexpr std::string_view kAddSpace = "tokenizer.ggml.add_space_prefix";
constexpr std::string_view kNfc = "tokenizer.ggml.normalizer.nfc";
// Ours, each written only where the keys above would mislead.
constexpr std::string_view kAdded = "tokenizer.bitmill.added_tokens";  // 16 * id + flags.
constexpr std::string_view kPatterns = "tokenizer.bitmill.split_patterns";
constexpr std::string_view kIgnoreMerges = "tokenizer.bitmill.ignore_merges";
constexpr std::string_view kPrependScheme = "tokenizer.bitmill.prepend_scheme";

constexpr std::array<std::string_view, 4> kTurnEnders = {"<|eot_id|>", "<|im_end|>", "<|end|>",
                                                         "<end_of_turn>"};
constexpr std::array<std::string_view, 4> kOtherEnders = {"<|eom_id|>", "<|endoftext|>",
                                                          "<|end_of_text|>", "</s>"};

template <class T>
std::vector<T> array_or_empty(const Metadata& metadata, std::string_view key) {
  const auto* values = metadata.array<T>(key);
  return values != nullptr ? *values : std::vector<T>();
}

std::vector<std::int32_t> pack(const std::vector<AddedToken>& added) {
  std::vector<std::int32_t> packed;
  packed.reserve(added.size());
  for (const AddedToken& token : added) {
    packed.push_back(16 * token.id + (token.lstrip ? 1 : 0) + (token.rstrip ? 2 : 0) +
                     (token.single_word ? 4 : 0) + (token.normalized ? 8 : 0));
  }
  return packed;
}

AddedToken unpack(std::int32_t bits) {
  return {bits >> 4, (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, (bits & 8) != 0};
}

std::vector<AddedToken> added_by_type(const TokenizerSpec& spec) {
  std::vector<AddedToken> added;
  for (Token id = 0; id < spec.size(); ++id) {
    if (spec.is_control(id) || spec.types[id] == TokenType::kUserDefined) added.push_back({id});
  }
  return added;
}

void read_vocabulary(const Metadata& metadata, TokenizerSpec& spec) {
  spec.tokens = array_or_empty<std::string>(metadata, kTokens);
  if (spec.size() == 0 || spec.size() > kMostTokens) {
    fail("{} has {} tokens; expected 1 to {}", kTokens, spec.size(), kMostTokens);
  }
  if (std::ranges::any_of(spec.tokens, [](auto& text) { return text.size() > kLongestToken; })) {
    fail("{} has a token longer than the limit of {} bytes", kTokens, kLongestToken);
  }
  const auto check_length = [&](std::string_view key, Index length) {
    if (length < spec.size()) fail("{} has {} entries for {} tokens", key, length, spec.size());
  };
  spec.types.assign(spec.size(), TokenType::kNormal);
  if (const auto* types = metadata.array<std::int32_t>(kTypes)) {
    check_length(kTypes, std::ssize(*types));
    for (Token id = 0; id < spec.size(); ++id) spec.types[id] = TokenType{(*types)[id]};
  }
  spec.merges = array_or_empty<std::string>(metadata, kMerges);
  if (spec.byte_level && metadata.find(kMerges) == nullptr) fail("{} is missing", kMerges);
  if (!spec.byte_level && spec.merges.empty()) {
    spec.scores = array_or_empty<float>(metadata, kScores);
    check_length(kScores, std::ssize(spec.scores));
    if (std::ranges::any_of(spec.scores, [](float score) { return std::isnan(score); })) {
      fail("{} holds a NaN", kScores);
    }
  }
  if (const auto* added = metadata.array<std::int32_t>(kAdded)) {
    for (const std::int32_t bits : *added) {
      if (bits < 0 || bits / 16 >= spec.size())
        fail("{} names a token that does not exist", kAdded);
      spec.added.push_back(unpack(bits));
    }
  } else {
    spec.added = added_by_type(spec);
  }
}

// How a tokenizer of this kind splits, going by llama.cpp's keys alone.
const SplitRule* implied_rule(const TokenizerSpec& spec) {
  static const SplitRule sentence_piece{.names = {}, .patterns = {}, .add_bos = true};
  return spec.byte_level ? rule_named(spec.rule_name) : &sentence_piece;
}

void read_splitting(const Metadata& metadata, bool prepends_by_default, TokenizerSpec& spec) {
  spec.rule_name = metadata.text(kSplitRuleKey).value_or("default");
  const SplitRule* known = implied_rule(spec);
  const auto* patterns = metadata.array<std::string>(kPatterns);
  if (known == nullptr && patterns == nullptr) {
    fail("{} is '{}', a way of splitting text that bitmill does not know", kSplitRuleKey,
         spec.rule_name);
  }
  const SplitRule rule = known != nullptr ? *known : SplitRule{};
  spec.split_patterns = patterns != nullptr ? *patterns : rule.patterns;
  if (spec.split_patterns.size() > kMostSplitPatterns) {
    fail("{} has more than {} patterns", kPatterns, kMostSplitPatterns);
  }
  spec.ignore_merges = metadata.flag(kIgnoreMerges).value_or(rule.ignore_merges);
  spec.nfc = metadata.flag(kNfc).value_or(rule.nfc);
  spec.add_bos = metadata.flag(kAddBos).value_or(rule.add_bos);
  spec.add_eos = metadata.flag(kAddEos).value_or(false);
  if (const auto scheme = metadata.integer(kPrependScheme)) {
    if (*scheme < 0 || *scheme > 2) fail("{} is {}; expected 0 to 2", kPrependScheme, *scheme);
    spec.prepend_scheme = static_cast<PrependScheme>(*scheme);
  } else if (!spec.byte_level) {
    spec.always_prepend = metadata.flag(kAddSpace).value_or(prepends_by_default);
  }
}

void read_special_ids(const Metadata& metadata, TokenizerSpec& spec) {
  // Files in the wild hold ids that are out of range, and llama.cpp passes over them.
  const auto checked = [&](std::optional<Index> id) -> std::optional<Token> {
    if (!id || *id < 0 || *id >= spec.size()) return std::nullopt;
    return static_cast<Token>(*id);
  };
  const auto read = [&](std::string_view key, Index in_sentence_piece = -1) {
    return checked(metadata.integer(key).value_or(spec.scores.empty() ? -1 : in_sentence_piece));
  };
  spec.unknown = read(kUnknown, 0);
  spec.bos = read(kBos, 1);
  spec.eos = read(kEos, 2);
  spec.padding = read(kPadding);

  std::vector<bool> listed(spec.size());
  const auto add_stop = [&](std::optional<Token> id) {
    if (!id || listed[*id]) return;
    listed[*id] = true;
    spec.stops.push_back(*id);
  };
  add_stop(spec.eos);
  if (const auto* stops = metadata.array<std::int32_t>(kStops)) {
    for (const Token id : *stops) add_stop(checked(id));
  } else {
    for (const AddedToken& token : spec.added) {
      if (spec.stops_by_name(token.id)) add_stop(token.id);
    }
  }
  add_stop(read(kEot));
  add_stop(read(kEom));
}

void set_id(Metadata& metadata, std::string_view key, std::optional<Token> id) {
  if (id) metadata.set(key, static_cast<std::uint32_t>(*id));
}

// llama.cpp has two keys for stops besides `eos`. They go first to those that it would miss.
void write_stops(const TokenizerSpec& spec, Metadata& metadata) {
  if (spec.stops.empty()) return;
  metadata.set(kStops, spec.stops);
  std::vector<Token> others(spec.stops.begin() + 1, spec.stops.end());
  const auto ends_text_only = [&](Token id) {
    return std::ranges::contains(kOtherEnders, spec.tokens[id]);
  };
  std::ranges::stable_sort(
      others, {}, [&](Token id) { return std::pair(spec.stops_by_name(id), ends_text_only(id)); });
  auto next = others.begin();
  if (next != others.end() && !ends_text_only(*next)) set_id(metadata, kEot, *next++);
  if (next != others.end()) set_id(metadata, kEom, *next++);
  if (next != others.end() && !spec.stops_by_name(*next)) {
    notice(fmt::format("llama.cpp has keys for three stop tokens; give it '{}' as a stop string",
                       spec.tokens[*next]));
  }
}

void write_splitting(const TokenizerSpec& spec, Metadata& metadata) {
  const SplitRule* rule = implied_rule(spec);
  metadata.set(kSplitRuleKey, spec.rule_name);
  if (rule == nullptr ? !spec.split_patterns.empty() : rule->patterns != spec.split_patterns) {
    metadata.set(kPatterns, spec.split_patterns);
  }
  if (rule == nullptr || rule->ignore_merges != spec.ignore_merges) {
    metadata.set(kIgnoreMerges, spec.ignore_merges);
  }
  if (rule == nullptr || rule->nfc != spec.nfc) metadata.set(kNfc, spec.nfc);
  if (spec.prepend_scheme)
    metadata.set(kPrependScheme, static_cast<std::uint32_t>(*spec.prepend_scheme));
  metadata.set(kAddSpace, !spec.byte_level && spec.prepends_space());
}

}  // namespace

std::optional<Token> TokenizerSpec::fallback() const {
  const auto found = std::ranges::find(types, TokenType::kUnknown);
  if (found == types.end()) return std::nullopt;
  return static_cast<Token>(found - types.begin());
}

bool TokenizerSpec::stops_by_name(Token token) const {
  return is_control(token) && (std::ranges::contains(kTurnEnders, tokens[token]) ||
                               std::ranges::contains(kOtherEnders, tokens[token]));
}

TokenizerSpec read_tokenizer_keys(const Metadata& metadata) {
  const std::string model = metadata.text(kModel).value_or("none");
  if (model != "gpt2" && model != "llama" && model != "gemma4") {
    fail("{} is '{}'; bitmill knows the BPE tokenizers 'gpt2', 'llama' and 'gemma4'", kModel,
         model);
  }
  TokenizerSpec spec;
  spec.byte_level = model == "gpt2";
  read_vocabulary(metadata, spec);
  read_splitting(metadata, model == "llama", spec);
  read_special_ids(metadata, spec);
  return spec;
}

void make_printable(std::span<const std::string_view> tokens, Metadata& metadata) {
  if (tokens.empty()) return;
  const auto texts = array_or_empty<std::string>(metadata, kTokens);
  auto types = array_or_empty<std::int32_t>(metadata, kTypes);
  for (std::size_t id = 0; id < std::min(texts.size(), types.size()); ++id) {
    if (TokenType{types[id]} == TokenType::kControl && std::ranges::contains(tokens, texts[id])) {
      types[id] = static_cast<std::int32_t>(TokenType::kUserDefined);
    }
  }
  metadata.set(kTypes, std::move(types));
}

void write_tokenizer_keys(const TokenizerSpec& spec, Metadata& metadata) {
  metadata.set(kModel, std::string(spec.byte_level ? "gpt2" : "llama"));
  write_splitting(spec, metadata);
  metadata.set(kTokens, spec.tokens);
  std::vector<std::int32_t> types(spec.size());
  for (Token id = 0; id < spec.size(); ++id) types[id] = static_cast<std::int32_t>(spec.types[id]);
  metadata.set(kTypes, std::move(types));
  metadata.set(kMerges, spec.merges);
  if (!spec.scores.empty()) metadata.set(kScores, spec.scores);
  if (pack(spec.added) != pack(added_by_type(spec))) metadata.set(kAdded, pack(spec.added));
  set_id(metadata, kBos, spec.bos);
  set_id(metadata, kEos, spec.eos);
  set_id(metadata, kUnknown, spec.unknown);
  set_id(metadata, kPadding, spec.padding);
  write_stops(spec, metadata);
  metadata.set(kAddBos, spec.add_bos);
  metadata.set(kAddEos, spec.add_eos);
}

}  // namespace bitmill
