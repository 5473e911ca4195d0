#include "model/hf_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/progress.h"
#include "containers/json_file.h"
#include "containers/paths.h"
#include "model/model_keys.h"
#include "model/rope.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr std::size_t kLargestConfig = 16 << 20;

// Settings that GGUF has no keys for travel as JSON in this one, so that a folder can be rebuilt.
constexpr std::string_view kLeftoversKey = "bitmill.hf_config";
constexpr std::array kWindowSettings = {"sliding_window", "use_sliding_window", "max_window_layers",
                                        "layer_types"};

constexpr std::string_view kFixedEverywhere =
    R"({"is_causal": [true], "use_bidirectional_attention": [false], "partial_rotary_factor": [1],
        "rope_interleaved": [false]})";
// llama.cpp has these built in.
constexpr std::string_view kFixedInRope =
    R"({"partial_rotary_factor": [1], "beta_fast": [32], "beta_slow": [1], "truncate": [true],
        "extrapolation_factor": [1], "attn_factor": [1], "mrope_section": [],
        "full_attention": [], "llama_4_scaling_beta": [0]})";

// Null if the setting is absent.
const Json& setting(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return key.empty() || found == object.end() ? absent : *found;
}

double number(const Json& object, std::string_view key, std::optional<double> otherwise = {}) {
  const Json& value = setting(object, key);
  if (value.is_null() && otherwise) return *otherwise;
  if (value.is_null()) fail("{} is missing", key);
  if (!value.is_number() || value < 0 || value > std::numeric_limits<float>::max()) {
    fail("{} cannot be {:.100}", key, value.dump());
  }
  return value.get<double>();
}

Index count(const Json& object, std::string_view key, std::optional<double> otherwise = {}) {
  const double value = number(object, key, otherwise);
  if (value != std::floor(value) || value > kLongestContext) fail("{} cannot be {}", key, value);
  return static_cast<Index>(value);
}

Index count_or(const Json& object, std::string_view key, Index otherwise) {
  return count(object, key, static_cast<double>(otherwise));
}

void check_fixed(const Json& object, std::string_view fixed_text) {
  const Json fixed = Json::parse(fixed_text);
  for (const auto& [key, allowed] : fixed.items()) {
    const Json& value = setting(object, key);
    if (!value.is_null() && std::find(allowed.begin(), allowed.end(), value) == allowed.end()) {
      fail("{} = {:.100} is not supported", key, value.dump());
    }
  }
}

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

Llama3Scaling llama3_from_json(const Json& rope) {
  const Llama3Scaling scaling{number(rope, "factor"), number(rope, "low_freq_factor"),
                              number(rope, "high_freq_factor"),
                              count(rope, "original_max_position_embeddings")};
  if (scaling.factor < 1 || scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    fail("the llama3 RoPE factors are out of order");
  }
  return scaling;
}

Json llama3_to_json(const Llama3Scaling& scaling) {
  return {{"rope_type", "llama3"},
          {"factor", scaling.factor},
          {"low_freq_factor", scaling.low_frequency_factor},
          {"high_freq_factor", scaling.high_frequency_factor},
          {"original_max_position_embeddings", scaling.original_context}};
}

// Older configs have rope_theta and rope_scaling, newer ones rope_parameters, and some both.
Json gather_rope_settings(const Json& config) {
  Json rope = Json::object();
  for (const char* key : {"rope_theta", "original_max_position_embeddings"}) {
    rope[key] = setting(config, key);
  }
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    Json group = setting(config, key);
    if (group.is_null()) continue;
    if (!group.is_object()) fail("{} is not an object", key);
    if (group.contains("type")) group.emplace("rope_type", group["type"]);
    for (const auto& [name, value] : group.items()) {
      if (!value.is_null()) rope[name] = value;
    }
  }
  return rope;
}

void read_yarn(const Json& settings, Index context, Rope& rope) {
  rope.scaling = Rope::Scaling::kYarn;
  rope.original_context = count_or(settings, "original_max_position_embeddings", context);
  if (rope.original_context == 0) fail("original_max_position_embeddings cannot be 0");
  rope.factor = number(settings, "factor",
                       static_cast<double>(context) / static_cast<double>(rope.original_context));
  if (rope.factor < 1) fail("a YaRN factor below 1 is not supported");
  const auto magnitude = [&](double weight) { return 1 + 0.1 * weight * std::log(rope.factor); };
  const double above = number(settings, "mscale", 0);
  const double below = number(settings, "mscale_all_dim", 0);
  const double implied =
      above > 0 && below > 0 ? magnitude(above) / magnitude(below) : magnitude(1);
  rope.attention_factor = number(settings, "attention_factor", implied) / rope.magnitude();
}

void read_rope(const Json& config, HfConfig& result, Json& leftovers) {
  const Json settings = gather_rope_settings(config);
  const Json& type = setting(settings, "rope_type");
  Rope rope;
  rope.base = number(settings, "rope_theta", rope.base);
  if (rope.base <= 1) fail("rope_theta cannot be {}", rope.base);
  if (type == "linear") {
    rope.scaling = Rope::Scaling::kLinear;
    rope.factor = number(settings, "factor");
    if (rope.factor == 0) fail("the RoPE factor cannot be 0");
  } else if (type == "yarn") {
    read_yarn(settings, result.sizes.context, rope);
  } else if (type == "llama3") {
    const Llama3Scaling scaling = llama3_from_json(settings);
    result.rope_divisors = scaling.divisors(rope.base, result.sizes.head_size);
    leftovers["rope_scaling"] = llama3_to_json(scaling);
  } else if (type != "default" && (!type.is_null() || settings.contains("factor"))) {
    fail("the RoPE scaling {:.100} is not supported, only linear, yarn and llama3", type.dump());
  }
  check_fixed(settings, kFixedInRope);
  rope.to_keys(*result.architecture, result.keys);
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

// Refuses every scheme but small floats. The tensors tell the rest, if not the size of a block.
ScaleBlock read_quantization(const Json& scheme) {
  if (scheme.is_null()) return {};
  const Json& method = setting(scheme, "quant_method");
  const auto is_among = [](const Json& value, std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return value == name; });
  };
  const bool is_compressed =
      method == "compressed-tensors" && setting(scheme, "transform_config").empty() &&
      is_among(setting(scheme, "format"),
               {"float-quantized", "naive-quantized", "mxfp8-quantized", "mxfp4-pack-quantized"});
  if (!is_compressed && !is_among(method, {"fp8", "fbgemm_fp8", "mxfp8", "mxfp4", "modelopt"})) {
    fail(
        "the model is already quantized (quantization_config, method {:.100}), and only FP8 and "
        "MXFP4 can be read; use its 16-bit original",
        method.is_null() && scheme.contains("load_in_4bit") ? "bitsandbytes" : method.dump());
  }
  const Json* block = &setting(scheme, "weight_block_size");
  for (const Json& group : setting(scheme, "config_groups")) {
    if (block->is_null()) block = &setting(setting(group, "weights"), "block_structure");
  }
  if (block->is_null()) return {};
  const Json sides = {{"block rows", block->at(0)}, {"block columns", block->at(1)}};
  return {count(sides, "block rows"), count(sides, "block columns")};
}

// A multimodal model keeps its text model's settings apart, all but a few.
Json text_settings(const Json& stated) {
  Json text = setting(stated, "text_config");
  if (!text.is_object()) return stated;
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
  const ScaleBlock scale_block = read_quantization(setting(config, "quantization_config"));
  check_fixed(config, kFixedEverywhere);
  check_fixed(config, architecture->hf_fixed);

  HfConfig result;
  result.architecture = architecture;
  result.scale_block = scale_block;
  result.sizes = read_sizes(config, architecture->hf_keys);
  check_sizes(*architecture, result.sizes);
  result.ties_head = setting(config, "tie_word_embeddings") == true;
  result.prediction_layers = count_or(config, "num_nextn_predict_layers", 0);
  Json leftovers = Json::object();
  if (model != &architecture->hf_models.front()) leftovers["model_type"] = model->type;
  if (architecture->positions != Positions::kLearned) read_rope(config, result, leftovers);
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

// The shortest decimal that gives this float back: 1e-05, and not 9.999999747378752e-06.
double tidy(double value) { return std::stod(fmt::format("{}", static_cast<float>(value))); }

// The divisors are all that another tool's file keeps, so the usual settings are tried on them.
Json llama3_settings(const std::vector<float>& divisors, double base, const Json& remembered) {
  Llama3Scaling scaling{.factor = tidy(std::ranges::max(divisors))};
  if (!remembered.is_null()) scaling = llama3_from_json(remembered);
  const auto close = [](float one, float other) { return std::abs(one - other) <= 1e-4F * one; };
  if (!std::ranges::equal(divisors, scaling.divisors(base, 2 * std::ssize(divisors)), close)) {
    fail("config.json has no way to express the values of {}", kRopeDivisorsTensor);
  }
  return llama3_to_json(scaling);
}

void write_rope(const Checkpoint& checkpoint, const Rope& rope, const Json& leftovers,
                Json& config) {
  const Tensor* divisors = checkpoint.find(kRopeDivisorsTensor);
  if ((divisors != nullptr && rope.scaling != Rope::Scaling::kNone) ||
      (rope.attention_factor != 1 && rope.scaling != Rope::Scaling::kYarn)) {
    fail("config.json has no way to express two kinds of RoPE scaling at once");
  }
  config["rope_theta"] = tidy(rope.base);
  Json& scaling = config["rope_scaling"];
  if (divisors != nullptr) {
    scaling = llama3_settings(divisors->to_floats(), rope.base, setting(leftovers, "rope_scaling"));
  } else if (rope.scaling == Rope::Scaling::kLinear) {
    scaling = {{"rope_type", "linear"}, {"factor", tidy(rope.factor)}};
  } else if (rope.scaling == Rope::Scaling::kYarn) {
    scaling = {{"rope_type", "yarn"},
               {"factor", tidy(rope.factor)},
               {"original_max_position_embeddings", rope.original_context}};
    if (rope.attention_factor != 1) scaling["attention_factor"] = tidy(rope.magnitude());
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

Json describe(const Checkpoint& checkpoint, const Architecture& architecture,
              const ModelConfig& sizes) {
  const Metadata& metadata = checkpoint.metadata;
  const Json leftovers = parse_json(metadata.text(kLeftoversKey).value_or("{}"));
  const HfModel* model = &architecture.hf_models.front();
  for (const HfModel& other : architecture.hf_models) {
    if (setting(leftovers, "model_type") == other.type) model = &other;
  }
  Json config = describe_sizes(sizes, architecture.hf_keys);
  config["model_type"] = model->type;
  config["architectures"] = Json::array({model->class_name});
  config["tie_word_embeddings"] = checkpoint.find(kHeadTensor) == nullptr;
  const Json fixed = Json::parse(architecture.hf_fixed);
  for (const auto& [key, allowed] : fixed.items()) config[key] = allowed[0];
  if (Json::parse(model->defaults).contains("sliding_window")) config["sliding_window"] = nullptr;
  for (const char* key : kWindowSettings) {
    if (leftovers.contains(key)) config[key] = leftovers[key];
  }
  for (const Module& module : architecture.each_layer) {
    if (module.bias == Presence::kOptional &&
        checkpoint.find(fmt::format("blk.0.{}.bias", module.role)) != nullptr) {
      config[module.role.starts_with("attn") ? "attention_bias" : "mlp_bias"] = true;
    }
  }
  for (const auto& [name, key] : {std::pair{"bos_token_id", "tokenizer.ggml.bos_token_id"},
                                  {"eos_token_id", "tokenizer.ggml.eos_token_id"},
                                  {"pad_token_id", "tokenizer.ggml.padding_token_id"}}) {
    const auto id = metadata.integer(key);
    config[name] = id && *id < sizes.vocabulary ? Json(*id) : Json();
  }
  if (architecture.positions != Positions::kLearned) {
    write_rope(checkpoint, Rope::from_keys(architecture, metadata, sizes.context), leftovers,
               config);
  }
  return config;
}

}  // namespace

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

void write_hf_config(const Checkpoint& checkpoint, const Format& format, const fs::path& folder) {
  const Architecture& architecture = architecture_of(checkpoint);
  const ModelConfig sizes = read_config(checkpoint);
  Json config = with_json_context(checkpoint.origin,
                                  [&] { return describe(checkpoint, architecture, sizes); });
  const char* const narrow = format.storage == Storage::kF16 ? "float16" : "bfloat16";
  // Version 5 of transformers renamed the setting.
  config["dtype"] = config["torch_dtype"] = format.storage == Storage::kF32 ? "float32" : narrow;
  write_json(folder / "config.json", config);
}

}  // namespace bitmill
