#include "model/hf_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/progress.h"
#include "containers/json_file.h"
#include "containers/paths.h"
#include "model/hf_quantization.h"
#include "model/hf_rope.h"
#include "model/hf_settings.h"
#include "model/model_keys.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr std::size_t kLargestConfig = 16 << 20;

// Settings that GGUF has no keys for travel as JSON in this one, so that a folder can be rebuilt.
constexpr std::string_view kLeftoversKey = "bitmill.hf_config";
constexpr std::array kWindowSettings = {"sliding_window", "use_sliding_window", "max_window_layers",
                                        "layer_types"};

constexpr std::string_view kFixedEverywhere =
    R"({"is_causal": [true], "use_bidirectional_attention": [false, "vision"],
        "rope_interleaved": [false]})";

std::pair<const Architecture*, const HfModel*> find_model(const Json& config) {
  const Json& type = setting(config, "model_type");
  const Json& classes = setting(config, "architectures");
  const Json& class_name = classes.is_array() && !classes.empty() ? classes[0] : classes;
  if (type.is_null() && class_name.is_null()) fail("model_type is missing");
  std::vector<std::string_view> known;
  for (const Architecture& architecture : all_architectures()) {
    for (const HfModel& model : architecture.hf_models) {
      if (type.is_null() ? class_name == model.class_name : type == model.type) {
        return {&architecture, &model};
      }
      known.push_back(model.type);
    }
  }
  fail(
      "the architecture {:.100} (model_type {:.100}) is not supported, only {}; a GGUF made from "
      "it "
      "by llama.cpp's converter can still be quantized, with --effort none or --imatrix",
      class_name.dump(), type.dump(), fmt::join(known, ", "));
}

ModelConfig read_sizes(const Json& config, const HfKeys& keys) {
  ModelConfig sizes;
  sizes.layers = count(config, keys.layers);
  sizes.width = count(config, keys.width);
  sizes.ffn_width = count_or(config, keys.ffn_width, 4 * sizes.width);
  sizes.heads = count(config, keys.heads);
  sizes.kv_heads = count_or(config, keys.kv_heads, sizes.heads);
  sizes.head_size = count_or(config, keys.head_size, sizes.width / std::max<Index>(sizes.heads, 1));
  sizes.context = count(config, keys.context);
  sizes.vocabulary = count_or(config, "vocab_size", 1);
  sizes.norm_epsilon = static_cast<float>(number(config, keys.norm_epsilon));
  return sizes;
}

void read_settings(const Json& config, const Architecture& architecture, ModelConfig& sizes) {
  for (const Setting& each : architecture.settings) {
    if (each.assumed != 0 && number(config, each.hf_name, 0) == 0) {
      fail("a {} GGUF cannot do without {}", architecture.name, each.hf_name);
    }
    if (const auto* whole = std::get_if<Index ModelConfig::*>(&each.field)) {
      sizes.** whole = count_or(config, each.hf_name, 0);
    } else {
      float& value = sizes.*std::get<float ModelConfig::*>(each.field);
      const double stated = number(config, each.hf_name, value);
      if (stated == 0 && value != 0) fail("{} cannot be 0", each.hf_name);
      value = static_cast<float>(stated);
    }
  }
}

// Up to the window's length the results are the same, and no GGUF runtime slides for these models.
void note_sliding_window(const Json& config, const ModelConfig& sizes, Json& leftovers) {
  if (setting(config, "use_sliding_window") != true) return;
  const Index window = count_or(config, "sliding_window", sizes.context);
  if (window >= sizes.context) return;
  notice(fmt::format(
      "This model's attention slides over {0} tokens. Like llama.cpp, bitmill attends to all of "
      "them, so past {0} the results differ from those of transformers.",
      window));
  for (const char* key : kWindowSettings) {
    if (config.contains(key)) leftovers[key] = config[key];
  }
}

// A multimodal model keeps all but a few of its text model's settings apart. One has two names.
Json text_settings(const Json& stated) {
  Json text = setting(stated, "text_config");
  if (!text.is_object()) text = stated;
  if (text.contains("num_local_experts")) text["num_experts"] = text["num_local_experts"];
  if (setting(stated, "tie_word_embeddings") == true) text["tie_word_embeddings"] = true;
  for (const char* key : {"quantization_config", "model_type", "architectures"}) {
    if (setting(text, key).is_null()) text[key] = setting(stated, key);
  }
  return text;
}

HfConfig interpret(const Json& stated) {
  const Json text = text_settings(stated);
  const auto [architecture, model] = find_model(text);
  Json config = Json::parse(model->defaults);
  config.update(text);
  Packing packing = read_quantization(setting(config, "quantization_config"));
  check_fixed(config, kFixedEverywhere);
  check_fixed(config, architecture->hf_fixed);

  HfConfig result;
  result.architecture = architecture;
  result.packing = std::move(packing);
  result.sizes = read_sizes(config, architecture->hf_keys);
  check_main_sizes(*architecture, result.sizes);
  read_settings(config, *architecture, result.sizes);
  if (architecture->read_hf != nullptr) architecture->read_hf(config, result);
  // llama.cpp stops at keys about experts in a model that has none.
  if (result.sizes.experts == 0) result.sizes.experts_used = result.sizes.expert_width = 0;
  check_sizes(*architecture, result.sizes);
  result.ties_head = setting(config, "tie_word_embeddings") == true;
  result.prediction_layers = count_or(config, "num_nextn_predict_layers", 0);
  Json leftovers = Json::object();
  if (model != &architecture->hf_models.front()) leftovers["model_type"] = model->type;
  if (architecture->positions != Positions::kLearned) read_hf_rope(config, result, leftovers);
  note_sliding_window(config, result.sizes, leftovers);
  if (!leftovers.empty()) result.keys.set(kLeftoversKey, leftovers.dump());
  return result;
}

// llama.cpp starts from these when it samples.
void read_sampling_defaults(const Json& generation, Metadata& keys) {
  const Json& top_k = setting(generation, "top_k");
  if (top_k.is_number_unsigned() && top_k <= kLargestSize) {
    keys.set("general.sampling.top_k", top_k.get<std::int32_t>());
  }
  for (const auto& [name, key] : {std::pair{"top_p", "general.sampling.top_p"},
                                  {"min_p", "general.sampling.min_p"},
                                  {"temperature", "general.sampling.temp"}}) {
    if (setting(generation, name).is_number()) {
      keys.set(key, static_cast<float>(number(generation, name)));
    }
  }
}

Json describe_sizes(const ModelConfig& sizes, const HfKeys& keys) {
  Json config = {{keys.layers, sizes.layers},       {keys.width, sizes.width},
                 {keys.ffn_width, sizes.ffn_width}, {keys.heads, sizes.heads},
                 {keys.kv_heads, sizes.kv_heads},   {keys.head_size, sizes.head_size},
                 {keys.context, sizes.context},     {keys.norm_epsilon, tidy(sizes.norm_epsilon)},
                 {"vocab_size", sizes.vocabulary}};
  config.erase("");
  return config;
}

// Another tool's file does not say which of a family's classes it came from, but experts tell.
const HfModel& model_of(const Architecture& architecture, const ModelConfig& sizes,
                        const Json& leftovers) {
  for (const HfModel& model : architecture.hf_models) {
    if (setting(leftovers, "model_type") == model.type) return model;
  }
  for (const HfModel& model : architecture.hf_models) {
    if (sizes.experts > 0 && Json::parse(model.defaults).contains("num_experts")) return model;
  }
  return architecture.hf_models.front();
}

void describe_settings(const Architecture& architecture, const ModelConfig& sizes, Json& config) {
  for (const Setting& each : architecture.settings) {
    const Json value = std::visit(
        [&](auto field) {
          return std::is_same_v<decltype(field), Index ModelConfig::*>
                     ? Json(sizes.*field)
                     : Json(tidy(static_cast<double>(sizes.*field)));
        },
        each.field);
    if (value != 0) config[each.hf_name] = value;
  }
  if (sizes.experts > 0) config["num_local_experts"] = sizes.experts;
  if (architecture.write_hf != nullptr) architecture.write_hf(sizes, config);
}

Json describe(const Checkpoint& checkpoint, const Architecture& architecture,
              const ModelConfig& sizes) {
  const Metadata& metadata = checkpoint.metadata;
  const Json leftovers = parse_json(metadata.text(kLeftoversKey).value_or("{}"));
  const HfModel& model = model_of(architecture, sizes, leftovers);
  Json config = describe_sizes(sizes, architecture.hf_keys);
  config["model_type"] = model.type;
  config["architectures"] = Json::array({model.class_name});
  config["tie_word_embeddings"] = checkpoint.find(kHeadTensor) == nullptr;
  const Json fixed = Json::parse(architecture.hf_fixed);
  for (const auto& [key, allowed] : fixed.items()) config[key] = allowed[0];
  if (Json::parse(model.defaults).contains("sliding_window")) config["sliding_window"] = nullptr;
  for (const char* key : kWindowSettings) {
    if (leftovers.contains(key)) config[key] = leftovers[key];
  }
  describe_settings(architecture, sizes, config);
  for (const TensorRule& rule : tensor_rules(architecture, sizes)) {
    if (!rule.is_required && rule.name.ends_with(".bias") &&
        checkpoint.find(rule.name) != nullptr) {
      config[role_of(rule.name).role.starts_with("attn") ? "attention_bias" : "mlp_bias"] = true;
    }
  }
  for (const auto& [name, key] : {std::pair{"bos_token_id", "tokenizer.ggml.bos_token_id"},
                                  {"eos_token_id", "tokenizer.ggml.eos_token_id"},
                                  {"pad_token_id", "tokenizer.ggml.padding_token_id"}}) {
    const auto id = metadata.integer(key);
    config[name] = id && *id < sizes.vocabulary ? Json(*id) : Json();
  }
  if (architecture.positions != Positions::kLearned)
    write_hf_rope(checkpoint, sizes, leftovers, config);
  return config;
}

}  // namespace

void HfConfig::set_marked_layers(std::string_view list_key, std::string_view period_key,
                                 Index usual_period, const std::vector<bool>& marks) {
  if (marks == all_but_every(usual_period, std::ssize(marks))) return;
  const Index period = std::ranges::find(marks, false) - marks.begin() + 1;
  if (marks != all_but_every(period, std::ssize(marks))) return set(list_key, marks);
  set(period_key, static_cast<std::uint32_t>(period));
}

HfConfig read_hf_config(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  const Json config = read_json(path, kLargestConfig);
  HfConfig result = with_json_context(path.string(), [&] { return interpret(config); });
  if (const fs::path other = folder / "generation_config.json"; is_present(other)) {
    const Json generation = read_json(other, kLargestConfig);
    with_json_context(other.string(), [&] { read_sampling_defaults(generation, result.keys); });
  }
  return result;
}

void write_hf_config(const Checkpoint& checkpoint, const Format& format, const Json& quantization,
                     const fs::path& folder) {
  const Architecture& architecture = architecture_of(checkpoint);
  const ModelConfig sizes = read_config(checkpoint);
  Json config = with_json_context(checkpoint.origin,
                                  [&] { return describe(checkpoint, architecture, sizes); });
  const char* const narrow = format.storage == Storage::kF16 ? "float16" : "bfloat16";
  // Version 5 of transformers renamed the setting.
  config["dtype"] = config["torch_dtype"] = format.storage == Storage::kF32 ? "float32" : narrow;
  if (!quantization.is_null()) config["quantization_config"] = quantization;
  write_json(folder / "config.json", config);
}

}  // namespace bitmill
