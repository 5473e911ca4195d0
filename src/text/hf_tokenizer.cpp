#include "text/hf_tokenizer.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "base/mapped_file.h"
#include "text/bpe/vocabulary.h"
#include "text/sentence_piece.h"
#include "text/text_file.h"
#include "text/tokenizer_json.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostChatTemplates = 64;
constexpr std::size_t kMostStops = 1024;

// The files call each NAME_token, or NAME_token_id.
struct SpecialRole {
  const char* name_key;
  const char* id_key;
  std::optional<Token> TokenizerSpec::* id;
};
constexpr std::array<SpecialRole, 4> kRoles = {{
    {"bos_token", "bos_token_id", &TokenizerSpec::bos},
    {"eos_token", "eos_token_id", &TokenizerSpec::eos},
    {"unk_token", "unk_token_id", &TokenizerSpec::unknown},
    {"pad_token", "pad_token_id", &TokenizerSpec::padding},
}};

// Calls `read` with the file's document, if the file exists.
template <class Read>
void read_optional(const fs::path& path, const Read& read) {
  if (!fs::exists(path)) return;
  const Json document = read_json(path);
  with_json_context(path.string(), [&] { read(document); });
}

// transformers adds these to what tokenizer.json has.
void read_further_tokens(const Json& config, TokenizerSpec& spec) {
  const std::vector<std::string> before = spec.tokens;
  const Vocabulary known(before);
  for (const auto& item : member(config, "added_tokens_decoder").items()) {
    const std::string& key = item.key();
    Index id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    const bool taken = id >= 0 && id < spec.size() && spec.types[id] != TokenType::kUnused;
    if (!taken && known.find(item.value().at("content").get<std::string>()) == kNoToken) {
      add_token(spec, id, item.value());
    }
  }
}

// Older folders list theirs by text alone.
void read_listed_tokens(const Json& ids, TokenizerSpec& spec) {
  Json described = Json::object();
  for (const auto& item : ids.items()) {
    described[std::to_string(item.value().get<Index>())] = {{"content", item.key()}};
  }
  read_further_tokens({{"added_tokens_decoder", described}}, spec);
}

// Gemma 3's text-only models have the family's tokenizer, and no row for its image placeholder.
void drop_placeholder_without_row(const Json& config, Index rows, TokenizerSpec& spec) {
  if (rows == 0 || spec.size() != rows + 1 || member(config, "image_token") != spec.tokens.back() ||
      spec.added.empty() || spec.added.back().id != rows) {
    return;
  }
  if (spec.bos == rows || spec.eos == rows || spec.unknown == rows) return;
  spec.tokens.pop_back();
  spec.types.pop_back();
  spec.added.pop_back();
}

void add_stop(TokenizerSpec& spec, Token id) {
  if (!std::ranges::contains(spec.stops, id)) spec.stops.push_back(id);
  if (spec.stops.size() > kMostStops) fail("more than {} stop tokens", kMostStops);
}

// Of the files that name a token for one role, the first wins; but every `eos` is a stop.
void offer(TokenizerSpec& spec, const SpecialRole& role, Token id) {
  if (!(spec.*role.id)) spec.*role.id = id;
  if (role.id == &TokenizerSpec::eos) add_stop(spec, id);
}

void read_special_names(const Json& config, TokenizerSpec& spec) {
  for (const SpecialRole& role : kRoles) {
    const Json& entry = member(config, role.name_key);
    if (entry.is_null()) continue;
    const std::string text = entry.is_object() ? entry.at("content") : entry;
    const auto found = std::ranges::find(spec.tokens, text);
    if (text.empty() || found == spec.tokens.end()) continue;
    offer(spec, role, static_cast<Token>(found - spec.tokens.begin()));
  }
}

// Configs often keep a default id from another vocabulary, so one that is no token is passed over.
void read_special_ids(const Json& config, TokenizerSpec& spec) {
  for (const SpecialRole& role : kRoles) {
    // A number iterates as a list of one, and null as a list of none.
    for (const Json& entry : member(config, role.id_key)) {
      const Index id = entry.is_number_integer() ? entry.get<Index>() : -1;
      if (id >= 0 && id < spec.size()) offer(spec, role, static_cast<Token>(id));
    }
  }
}

void read_chat_templates(const Json& config, Metadata& metadata) {
  const Json& templates = member(config, "chat_template");
  if (templates.is_null()) return;
  if (!templates.is_array()) return metadata.set(kChatTemplateKey, templates.get<std::string>());
  if (templates.size() > kMostChatTemplates)
    fail("more than {} chat templates", kMostChatTemplates);
  std::vector<std::string> names;
  for (const Json& entry : templates) {
    std::string name = entry.at("name");
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    std::string key(kChatTemplateKey);
    if (name != "default") key += "." + names.emplace_back(name);
    metadata.set(key, entry.at("template").get<std::string>());
  }
  if (!names.empty()) metadata.set(kChatTemplateNamesKey, names);
}

Json chat_templates_json(const Metadata& metadata) {
  const auto usual = metadata.text(kChatTemplateKey);
  const auto* names = metadata.array<std::string>(kChatTemplateNamesKey);
  if (names == nullptr) return usual ? Json(*usual) : Json();
  if (names->size() > kMostChatTemplates) fail("more than {} chat templates", kMostChatTemplates);
  Json list = Json::array();
  if (usual) list.push_back({{"name", "default"}, {"template", *usual}});
  for (const std::string& name : *names) {
    const auto source = metadata.text(fmt::format("{}.{}", kChatTemplateKey, name));
    if (source) list.push_back({{"name", name}, {"template", *source}});
  }
  return list;
}

void refuse_surplus_tokens(const TokenizerSpec& spec, Index rows) {
  constexpr Index kListed = 20;
  if (rows == 0 || spec.size() <= rows) return;
  std::string list;
  for (Index id = rows; id < std::min(spec.size(), rows + kListed); ++id) {
    list += fmt::format("{}{} '{:.80}'", id == rows ? "" : ", ", id, spec.tokens[id]);
  }
  if (spec.size() > rows + kListed)
    list += fmt::format(" and {} more", spec.size() - rows - kListed);
  fail(
      "{} tokens, but the model has {} embedding rows. Without a row: {}. Resize the embeddings "
      "(resize_token_embeddings in transformers) or remove those tokens",
      spec.size(), rows, list);
}

// llama.cpp wants as many tokens as rows, all different.
void fit_to_rows(TokenizerSpec& spec, Index rows) {
  refuse_surplus_tokens(spec, rows);
  if (rows > kMostTokens) fail("{} embedding rows; the limit is {}", rows, kMostTokens);
  const Index size = std::max(rows, spec.size());
  spec.tokens.resize(size);
  spec.types.resize(size, TokenType::kUnused);
  if (!spec.byte_level) spec.scores.resize(size, 0.0F);
  for (Token id = 0; id < size; ++id) {
    if (spec.types[id] == TokenType::kUnused) spec.tokens[id] = fmt::format("[PAD{}]", id);
  }
  const Vocabulary vocabulary(spec.tokens);
  for (Token id = 0; id < size; ++id) {
    const Token first = vocabulary.find(spec.tokens[id]);
    if (first != id) fail("tokens {} and {} are both '{:.80}'", first, id, spec.tokens[id]);
  }
}

TokenizerSpec read_piece_file(const fs::path& path) {
  if (!fs::exists(path)) {
    fail(
        "{}: has no tokenizer.json or tokenizer.model. transformers writes the first: "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        path.parent_path().string());
  }
  const std::string bytes = read_file(path, kLargestJson);
  return with_context(path.string(), [&] { return spec_from_sentence_piece(bytes); });
}

// How transformers' settings change what a tokenizer.model says about the space before a text.
void read_prefix_settings(const Json& config, TokenizerSpec& spec) {
  if (member(config, "add_prefix_space") == false) spec.always_prepend = false;
  if (spec.always_prepend && member(config, "legacy") == false) {
    spec.always_prepend = false;
    spec.prepend_scheme = PrependScheme::kFirst;
  }
}

}  // namespace

bool has_tokenizer(const fs::path& folder) {
  return fs::exists(folder / "tokenizer.json") || fs::exists(folder / "tokenizer.model");
}

void import_tokenizer(const fs::path& folder, Index embedding_rows, Metadata& metadata,
                      const fs::path& model_folder) {
  const bool has_json = fs::exists(folder / "tokenizer.json");
  const fs::path path = folder / (has_json ? "tokenizer.json" : "tokenizer.model");
  TokenizerSpec spec;
  bool framing_known = false;
  if (has_json) {
    read_optional(path, [&](const Json& document) {
      spec = spec_from_json(document, metadata.text(kSplitRuleKey));
      framing_known = has_framing_template(document);
    });
  } else {
    spec = read_piece_file(path);
  }
  // A fine-tune changes the special tokens in the configs, and never in tokenizer.model.
  const auto own_bos = has_json ? std::nullopt : std::exchange(spec.bos, std::nullopt);
  const auto own_eos = has_json ? std::nullopt : std::exchange(spec.eos, std::nullopt);
  if (spec.eos) add_stop(spec, *spec.eos);

  // A later template replaces an earlier one, as in transformers.
  read_optional(folder / "chat_template.json",
                [&](const Json& config) { read_chat_templates(config, metadata); });
  read_optional(folder / "tokenizer_config.json", [&](const Json& config) {
    read_further_tokens(config, spec);
    drop_placeholder_without_row(config, embedding_rows, spec);
  });
  if (!has_json) {
    read_optional(folder / "added_tokens.json",
                  [&](const Json& ids) { read_listed_tokens(ids, spec); });
  }
  read_optional(folder / "tokenizer_config.json", [&](const Json& config) {
    read_special_names(config, spec);
    read_chat_templates(config, metadata);
    if (!has_json) read_prefix_settings(config, spec);
    if (framing_known) return;
    const Json& adds_bos = member(config, "add_bos_token");
    if (!adds_bos.is_null()) spec.add_bos = adds_bos == true;
    spec.add_eos = member(config, "add_eos_token") == true;
  });
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    metadata.set(kChatTemplateKey, read_text_file(file));
  }
  read_optional(folder / "special_tokens_map.json",
                [&](const Json& config) { read_special_names(config, spec); });
  for (const char* name : {"generation_config.json", "config.json"}) {
    const bool is_own = model_folder.empty() || fs::exists(folder / name);
    read_optional((is_own ? folder : model_folder) / name, [&](const Json& config) {
      read_special_ids(config, spec);
      read_special_ids(member(config, "text_config"), spec);
    });
  }
  if (!spec.bos) spec.bos = own_bos;
  if (!spec.eos && own_eos) add_stop(spec, *(spec.eos = own_eos));
  spec.add_bos = spec.add_bos && spec.bos;
  spec.add_eos = spec.add_eos && spec.eos;

  with_context(path.string(), [&] { fit_to_rows(spec, embedding_rows); });
  write_tokenizer_keys(spec, metadata);
}

void export_tokenizer(const Metadata& metadata, const fs::path& folder) {
  const TokenizerSpec spec = read_tokenizer_keys(metadata);
  Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                 {"model_input_names", Json::array({"input_ids", "attention_mask"})},
                 {"clean_up_tokenization_spaces", false},
                 {"add_bos_token", spec.add_bos && spec.bos},
                 {"add_eos_token", spec.add_eos && spec.eos}};
  Json generation = Json::object();
  for (const SpecialRole& role : kRoles) {
    const std::optional<Token> id = spec.*role.id;
    if (!id) continue;
    if (role.id != &TokenizerSpec::unknown) generation[role.id_key] = *id;
    // transformers would make an added token of any other that is named here, which changes ids.
    if (std::ranges::contains(spec.added, *id, &AddedToken::id))
      config[role.name_key] = spec.tokens[*id];
  }
  if (spec.stops.size() > 1) generation["eos_token_id"] = spec.stops;
  if (Json templates = chat_templates_json(metadata); !templates.is_null()) {
    config["chat_template"] = std::move(templates);
  }
  write_json(folder / "tokenizer.json", spec_to_json(spec));
  write_json(folder / "tokenizer_config.json", config);
  write_json(folder / "generation_config.json", generation);
}

}  // namespace bitmill
