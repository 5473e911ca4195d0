#include <algorithm>

#include "text/bpe/merges.h"
#include "text/split_rules.h"
#include "text/tokenizer_json.h"

namespace bitmill {
namespace {

Json sequence(const char* list_key, const Json::array_t& steps) {
  if (steps.empty()) return nullptr;
  return steps.size() == 1 ? steps[0] : Json{{"type", "Sequence"}, {list_key, steps}};
}

Json replace_step(std::string_view from, std::string_view to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

Json byte_level_step(bool add_prefix_space, bool use_regex) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", add_prefix_space},
          {"trim_offsets", false},
          {"use_regex", use_regex}};
}

Json normalizer(const TokenizerSpec& spec) {
  Json::array_t steps;
  if (spec.nfc) steps.push_back({{"type", "NFC"}});
  if (spec.always_prepend) steps.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
  if (!spec.byte_level && !spec.prepend_scheme) steps.push_back(replace_step(" ", kSpaceMark));
  return sequence("normalizers", steps);
}

Json pre_tokenizer(const TokenizerSpec& spec) {
  std::span<const std::string> patterns = spec.split_patterns;
  const PrependScheme scheme = spec.prepend_scheme.value_or(PrependScheme::kNever);
  if (!spec.byte_level) {
    if (!spec.prepend_scheme && patterns.empty()) return nullptr;
    constexpr std::array kNames = {"never", "first", "always"};
    return {{"type", "Metaspace"},
            {"replacement", kSpaceMark},
            {"prepend_scheme", kNames[static_cast<int>(scheme)]},
            {"split", !patterns.empty()}};
  }
  const bool ends_as_gpt2 = !patterns.empty() && patterns.back() == kGpt2Pattern;
  Json::array_t steps;
  for (const std::string& pattern : patterns.first(patterns.size() - (ends_as_gpt2 ? 1 : 0))) {
    steps.push_back({{"type", "Split"},
                     {"pattern", {{"Regex", pattern}}},
                     {"behavior", "Isolated"},
                     {"invert", false}});
  }
  steps.push_back(byte_level_step(scheme != PrependScheme::kNever, ends_as_gpt2));
  return sequence("pretokenizers", steps);
}

Json post_processor(const TokenizerSpec& spec) {
  Json specials = Json::object();
  const auto framed = [&](const char* name, int type_id) {
    Json::array_t items;
    const auto add = [&](const char* kind, std::string_view id) {
      items.push_back({{kind, {{"id", id}, {"type_id", type_id}}}});
    };
    const auto add_special = [&](Token id) {
      const std::string& text = spec.tokens[id];
      add("SpecialToken", text);
      specials[text] = {{"id", text}, {"ids", Json::array({id})}, {"tokens", Json::array({text})}};
    };
    if (spec.add_bos && spec.bos) add_special(*spec.bos);
    add("Sequence", name);
    if (spec.add_eos && spec.eos) add_special(*spec.eos);
    return items;
  };
  const Json::array_t single = framed("A", 0);
  Json::array_t pair = single;
  std::ranges::copy(framed("B", 1), std::back_inserter(pair));
  return {{"type", "TemplateProcessing"},
          {"single", single},
          {"pair", pair},
          {"special_tokens", specials}};
}

Json decoder(const TokenizerSpec& spec) {
  if (spec.byte_level) return byte_level_step(true, true);
  Json::array_t steps = {
      replace_step(kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (spec.prepends_space()) {
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return sequence("decoders", steps);
}

Json added_tokens(const TokenizerSpec& spec, std::span<const AddedToken> added) {
  Json list = Json::array();
  for (const AddedToken& token : added) {
    list.push_back({{"id", token.id},
                    {"content", spec.tokens[token.id]},
                    {"lstrip", token.lstrip},
                    {"rstrip", token.rstrip},
                    {"single_word", token.single_word},
                    {"normalized", token.normalized},
                    {"special", spec.is_control(token.id)}});
  }
  return list;
}

// `tokenizers` numbers added tokens on from the model's own. So the model needs all tokens but the
// padding at the end and the unbroken run of added tokens before that.
Index model_size(const TokenizerSpec& spec, std::span<const AddedToken> added) {
  Index size = spec.size();
  while (size > 0 && spec.types[size - 1] == TokenType::kUnused) --size;
  for (auto token = added.rbegin(); token != added.rend() && token->id == size - 1; ++token) --size;
  return size;
}

Json model(const TokenizerSpec& spec, Index size) {
  Json::array_t merges;
  for (const Merge& merge : list_merges(spec, Vocabulary(spec.tokens))) {
    merges.push_back(Json::array({spec.tokens[merge.left], spec.tokens[merge.right]}));
    size = std::max<Index>(size, std::max({merge.left, merge.right, merge.result}) + 1);
  }
  const auto fallback = spec.fallback();
  size = std::max<Index>(size, fallback.value_or(kNoToken) + 1);
  Json vocab = Json::object();
  for (Token id = 0; id < size; ++id) {
    if (!vocab.emplace(spec.tokens[id], id).second)
      fail("token '{:.80}' occurs twice", spec.tokens[id]);
  }
  return {{"type", "BPE"},
          {"unk_token", fallback ? Json(spec.tokens[*fallback]) : Json()},
          {"fuse_unk", !spec.byte_level},
          {"byte_fallback", !spec.byte_level},
          {"ignore_merges", spec.ignore_merges},
          {"vocab", std::move(vocab)},
          {"merges", std::move(merges)}};
}

}  // namespace

Json spec_to_json(const TokenizerSpec& spec) {
  std::vector<AddedToken> added = spec.added;
  std::ranges::sort(added, {}, &AddedToken::id);
  return {{"version", "1.0"},
          {"added_tokens", added_tokens(spec, added)},
          {"normalizer", normalizer(spec)},
          {"pre_tokenizer", pre_tokenizer(spec)},
          {"post_processor", post_processor(spec)},
          {"decoder", decoder(spec)},
          {"model", model(spec, model_size(spec, added))}};
}

}  // namespace bitmill
