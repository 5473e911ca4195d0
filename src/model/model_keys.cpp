#include "model/model_keys.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/error.h"
#include "containers/rearrange.h"
#include "formats/opaque.h"
#include "kernels/attention.h"
#include "model/rope.h"

namespace bitmill {
namespace {

// Empty if nothing stands in the way.
std::string obstacle_to_running(const Metadata& metadata) {
  const std::string name = metadata.text("general.architecture").value_or("");
  const Architecture* architecture = find_architecture(name);
  if (name.empty()) return "general.architecture is missing, so this is not a model";
  if (architecture == nullptr) {
    std::vector<std::string_view> known;
    for (const Architecture& each : all_architectures()) known.push_back(each.name);
    return fmt::format("the architecture {} cannot be run, only {}", name, fmt::join(known, ", "));
  }
  if (metadata.integer(architecture->key("expert_count")).value_or(0) > 0 &&
      !architecture->has_setting("expert_count")) {
    return fmt::format("a {} mixture of experts cannot be run", name);
  }
  if (!metadata.flag(architecture->key("attention.causal")).value_or(true)) {
    return "a model whose attention is not causal cannot be run";
  }
  return "";
}

void read_setting(const Setting& setting, const std::string& key, const Metadata& metadata,
                  ModelConfig& config) {
  if (const auto* whole = std::get_if<Index ModelConfig::*>(&setting.field)) {
    config.** whole = metadata.integer(key).value_or(static_cast<Index>(setting.assumed));
    return;
  }
  const auto value = static_cast<float>(metadata.real(key).value_or(setting.assumed));
  if (!std::isfinite(value) || value < 0) fail("{} is {}", key, value);
  if (value > 0) config.*std::get<float ModelConfig::*>(setting.field) = value;
}

ModelConfig read_sizes(const Architecture& architecture, const Checkpoint& checkpoint) {
  const Metadata& metadata = checkpoint.metadata;
  const ModelKeys keys(architecture, checkpoint);
  ModelConfig config;
  config.norm = architecture.norm;
  config.feed_forward = architecture.feed_forward;
  config.positions = architecture.positions;
  // The layers that predict further tokens come last, and are not run.
  config.layers = keys.size("block_count") -
                  std::clamp<Index>(keys.size("nextn_predict_layers", 0), 0, kMostLayers);
  config.context = keys.size("context_length");
  config.width = keys.size("embedding_length");
  config.ffn_width = keys.sizes("feed_forward_length", keys.size("expert_count", 0) > 0
                                                           ? std::optional<Index>(config.width)
                                                           : std::nullopt)
                         .front();
  config.heads = keys.size("attention.head_count");
  config.kv_heads = keys.sizes("attention.head_count_kv", config.heads).back();
  const Index share = config.width / std::max<Index>(config.heads, 1);
  config.head_size = keys.size("attention.key_length", share);
  config.rotary_size = keys.size("rope.dimension_count", config.head_size);
  if (keys.size("attention.value_length", share) != config.head_size ||
      (config.rotary_size != config.head_size && !architecture.may_rotate_in_part)) {
    fail("keys, values and rotary positions must all have the head's size, {}", config.head_size);
  }
  const auto epsilon = metadata.real(architecture.epsilon_key());
  if (!epsilon) fail("the key {} is missing", architecture.epsilon_key());
  config.norm_epsilon = static_cast<float>(*epsilon);
  config.vocabulary = checkpoint.at(kEmbeddingTensor).rows();
  check_main_sizes(architecture, config);
  for (const Setting& setting : architecture.settings) {
    read_setting(setting, architecture.key(setting.key), metadata, config);
  }
  if (architecture.read_keys != nullptr) architecture.read_keys(keys, config);
  check_sizes(architecture, config);
  return config;
}

void read_frequencies(const Architecture& architecture, const Checkpoint& checkpoint,
                      ModelConfig& config) {
  const Rope rope = Rope::from_keys(architecture, checkpoint.metadata, config.context);
  const auto divided_by = [&](std::string_view name) {
    const Tensor* divisors = checkpoint.find(name);
    return rope.frequencies(config.rotated_size(),
                            divisors == nullptr ? std::vector<float>() : divisors->to_floats());
  };
  const bool is_long = checkpoint.find(kLongDivisorsTensor) != nullptr;
  config.rope_frequencies = divided_by(is_long ? kShortDivisorsTensor : kRopeDivisorsTensor);
  config.rope_magnitude = static_cast<float>(rope.magnitude());
  if (is_long) {
    config.long_rope_frequencies = divided_by(kLongDivisorsTensor);
    config.short_context = rope.original_context;
  }
  if (architecture.has_local_rope) {
    config.local_rope_frequencies = Rope{.base = rope.local_base}.frequencies(
        config.local_head_size > 0 ? config.local_head_size : config.head_size, {});
  }
}

using TensorsByName = std::map<std::string_view, const Tensor*>;

// llama.cpp takes one matrix in place of several that read the same input.
struct Fusion {
  std::string_view role;
  std::array<std::string_view, 3> parts;
};
constexpr std::array<Fusion, 4> kFusions{{{"attn_qkv", {"attn_q", "attn_k", "attn_v"}},
                                          {"attn_qkv_gate", {"attn_qkv", "attn_gate"}},
                                          {"ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}},
                                          {"ffn_gate_up_exps", {"ffn_gate_exps", "ffn_up_exps"}}}};

// Of the fused tensor that the rule's is a part of, if there is one.
std::optional<std::string> fused_name(const TensorsByName& tensors, const TensorRule& rule) {
  const TensorRole role = role_of(rule.name);
  for (const Fusion& fusion : kFusions) {
    if (std::ranges::contains(fusion.parts, role.role) &&
        tensors.contains(fmt::format("blk.{}.{}.weight", role.layer, fusion.role))) {
      return std::string(rule.name).replace(rule.name.find(role.role), role.role.size(),
                                            fusion.role);
    }
  }
  return std::nullopt;
}

// The dimension along which tensors are fused.
std::size_t output_dimension(const TensorRule& rule) { return rule.shape.size() > 1 ? 1 : 0; }

Tensor part_of_fusion(const Tensor& fused, Index first, const TensorRule& rule) {
  const Index count = rule.shape[output_dimension(rule)];
  if (rule.shape.size() == 1) {
    const std::vector<float> values = fused.to_floats();
    return float_tensor(rule.name, rule.shape, std::span(values).subspan(first, count));
  }
  const bool is_stack = rule.shape.size() == 3;
  std::vector<Tensor> matrices = is_stack ? unstacked(fused) : std::vector{fused};
  for (Tensor& matrix : matrices) matrix = row_range(matrix, first, count);
  matrices.front().name = rule.name;
  return is_stack ? stacked(std::move(matrices)) : matrices.front();
}

std::vector<TensorRule> allow_fusions(const TensorsByName& tensors, std::vector<TensorRule> rules) {
  std::vector<TensorRule> kept;
  std::map<std::string, std::size_t> fused_places;
  for (TensorRule& rule : rules) {
    if (const auto name = fused_name(tensors, rule)) {
      rule.name = *name;
      const auto [place, is_first] = fused_places.emplace(rule.name, kept.size());
      if (!is_first) {
        kept[place->second].shape[output_dimension(rule)] += rule.shape[output_dimension(rule)];
        continue;
      }
    }
    kept.push_back(std::move(rule));
  }
  return kept;
}

// As in llama.cpp, a vector may be stored as a matrix of one row.
bool has_shape(const Tensor& tensor, std::vector<Index> shape) {
  if (shape.size() == 1) shape.resize(std::max<std::size_t>(tensor.shape.size(), 1), 1);
  return tensor.shape == shape;
}

void check_tensors(const Architecture& architecture, const ModelConfig& config,
                   const Checkpoint& checkpoint) {
  TensorsByName unclaimed;
  const Index blocks = ModelKeys(architecture, checkpoint).size("block_count");
  for (const Tensor& tensor : checkpoint.tensors) {
    const Index layer = role_of(tensor.name).layer;
    if (layer < config.layers || layer >= blocks) unclaimed.emplace(tensor.name, &tensor);
  }
  if (unclaimed.contains(kHeadTensor)) check_untied_head(architecture);
  const auto rules = allow_fusions(unclaimed, tensor_rules(architecture, config));
  for (const TensorRule& rule : rules) {
    const auto claimed = unclaimed.extract(rule.name);
    if (!claimed) {
      if (rule.is_required) fail("tensor {} is missing", rule.name);
    } else if (const Tensor& tensor = *claimed.mapped(); !has_shape(tensor, rule.shape)) {
      fail("tensor {} has the shape {}, and the keys imply {}", rule.name, tensor.shape,
           rule.shape);
    } else if (is_opaque(*tensor.format)) {
      fail("tensor {} is {}, which cannot hold weights", rule.name, tensor.format->name);
    }
  }
  if (!unclaimed.empty()) {
    fail("tensor {} has no place in a {} model of {} layers", unclaimed.begin()->first,
         architecture.name, config.layers);
  }
}

void check_range(std::string_view what, Index value, Index least, Index most) {
  if (value < least || value > most)
    fail("the {} is {}, and must be {} to {}", what, value, least, most);
}

void check_heads(const ModelConfig& sizes, Index kv_heads, Index head_size, bool rotates) {
  check_range("number of key heads", kv_heads, 1, sizes.heads);
  check_range("head size", head_size, 1, kLargestSize / sizes.heads);
  if (sizes.heads % kv_heads != 0)
    fail("{} heads cannot share {} key heads evenly", sizes.heads, kv_heads);
  if (rotates && head_size % 2 != 0)
    fail("rotary positions need an even head size, not {}", head_size);
}

void check_delta_sizes(const ModelConfig& sizes) {
  check_range("size of a linear attention head", sizes.delta_head_size, 1, kLargestHeadSize);
  check_range("number of linear value heads", sizes.delta_value_heads, 1,
              kLargestSize / sizes.delta_head_size);
  check_range("number of linear key heads", sizes.delta_key_heads, 1, sizes.delta_value_heads);
  check_range("length of the convolution", sizes.convolution_length, 1, kLongestConvolution);
  if (sizes.delta_value_heads % sizes.delta_key_heads != 0) {
    fail("{} linear value heads cannot share {} key heads evenly", sizes.delta_value_heads,
         sizes.delta_key_heads);
  }
}

}  // namespace

std::vector<Index> ModelKeys::list(std::string_view ending) const {
  const Metadata::Value* value = checkpoint_.metadata.find(architecture_.key(ending));
  if (const auto* all = std::get_if<std::vector<bool>>(value)) return {all->begin(), all->end()};
  if (const auto* all = std::get_if<std::vector<std::int32_t>>(value))
    return {all->begin(), all->end()};
  if (const auto* all = std::get_if<std::vector<std::uint32_t>>(value))
    return {all->begin(), all->end()};
  return {};
}

Index ModelKeys::size(std::string_view ending, std::optional<Index> otherwise) const {
  if (const auto value = checkpoint_.metadata.integer(architecture_.key(ending))) return *value;
  if (!otherwise) fail("the key {} is missing", architecture_.key(ending));
  return *otherwise;
}

std::vector<Index> ModelKeys::sizes(std::string_view ending, std::optional<Index> otherwise) const {
  std::vector<Index> all = list(ending);
  if (all.empty()) all.push_back(size(ending, otherwise));
  return all;
}

bool ModelKeys::flag(std::string_view ending, bool otherwise) const {
  return checkpoint_.metadata.flag(architecture_.key(ending)).value_or(otherwise);
}

std::vector<bool> ModelKeys::marked_layers(std::string_view list_key, std::string_view period_key,
                                           Index usual_period, Index layers) const {
  const std::vector<Index> flags = list(list_key);
  if (flags.empty())
    return all_but_every(std::max<Index>(size(period_key, usual_period), 0), layers);
  if (std::ssize(flags) < layers)
    fail("{} must list {} layers", architecture_.key(list_key), layers);
  return {flags.begin(), flags.begin() + layers};
}

bool ModelKeys::has_tensor(Index layer, std::string_view role) const {
  return checkpoint_.find(fmt::format("blk.{}.{}.weight", layer, role)) != nullptr;
}

bool runs_without_experts(const Checkpoint& checkpoint) {
  return can_run(checkpoint) &&
         ModelKeys(architecture_of(checkpoint), checkpoint).size("expert_count", 0) == 0;
}

bool can_run(const Checkpoint& checkpoint) {
  return with_context(checkpoint.origin,
                      [&] { return obstacle_to_running(checkpoint.metadata).empty(); });
}

const Architecture& architecture_of(const Checkpoint& checkpoint) {
  if (!can_run(checkpoint)) {
    fail("{}: {}", checkpoint.origin, obstacle_to_running(checkpoint.metadata));
  }
  return *find_architecture(checkpoint.metadata.text("general.architecture").value_or(""));
}

void check_main_sizes(const Architecture& architecture, const ModelConfig& sizes) {
  check_range("number of layers", sizes.layers, 1, kMostLayers);
  check_range("width", sizes.width, 1, kLargestSize);
  check_range("feed-forward width", sizes.ffn_width, 1, kLargestSize);
  check_range("number of heads", sizes.heads, 1, kLargestSize);
  check_range("context length", sizes.context, 1, kLongestContext);
  check_range("size of the vocabulary", sizes.vocabulary, 1, kLargestSize);
  check_heads(sizes, sizes.kv_heads, sizes.head_size,
              architecture.positions != Positions::kLearned);
  if (architecture.heads_fill_width && sizes.heads * sizes.head_size != sizes.width) {
    fail("{} heads of {} must make up the width, {}", sizes.heads, sizes.head_size, sizes.width);
  }
  if (!std::isfinite(sizes.norm_epsilon) || sizes.norm_epsilon < 0) {
    fail("the norm's epsilon is {}", sizes.norm_epsilon);
  }
}

void check_sizes(const Architecture& architecture, const ModelConfig& sizes) {
  check_main_sizes(architecture, sizes);
  if (sizes.rotated_size() != sizes.head_size || sizes.rotary_size < 0) {
    check_range("rotated part of a head", sizes.rotary_size, 2, sizes.head_size);
    if (sizes.rotary_size % 2 != 0)
      fail("the rotated part of a head, {}, is odd", sizes.rotary_size);
  }
  check_range("sliding window", sizes.window, 0, kLongestContext);
  if (sizes.local_head_size != 0)
    check_heads(sizes, sizes.local_kv_heads, sizes.local_head_size, true);
  check_range("width of each layer's embedding", sizes.layer_input_width, 0,
              kLargestSize / sizes.layers);
  check_range("number of experts", sizes.experts, 0, kMostExperts);
  if (sizes.experts > 0)
    check_range("number of experts used", sizes.experts_used, 1, sizes.experts);
  for (const Index width :
       {sizes.expert_width, sizes.shared_expert_width, sizes.sharing_ffn_width}) {
    check_range("feed-forward width", width, 0, kLargestSize);
  }
  if (!sizes.recurrent_layers.empty()) check_delta_sizes(sizes);
  if (sizes.sharing_layers == 0) return;
  check_range("number of layers that share keys", sizes.sharing_layers, 1, sizes.layers - 2);
  const Index first = sizes.layers - sizes.sharing_layers;
  if (sizes.layer(first - 2).window == 0 || sizes.layer(first - 1).window > 0) {
    fail("the layers that share keys must follow a sliding layer and then a full one");
  }
}

void check_untied_head(const Architecture& architecture) {
  if (architecture.may_untie_head) return;
  fail("the head differs from the embedding, and llama.cpp cannot load a {} model with such a head",
       architecture.name);
}

void write_size_keys(const Architecture& architecture, const ModelConfig& sizes,
                     Metadata& metadata) {
  const auto set = [&](std::string_view ending, Index value) {
    metadata.set(architecture.key(ending), static_cast<std::uint32_t>(value));
  };
  set("block_count", sizes.layers);
  set("context_length", sizes.context);
  set("embedding_length", sizes.width);
  set("feed_forward_length", sizes.ffn_width);
  set("vocab_size", sizes.vocabulary);
  set("attention.head_count", sizes.heads);
  set("attention.head_count_kv", sizes.kv_heads);
  set("attention.key_length", sizes.head_size);
  set("attention.value_length", sizes.head_size);
  metadata.set(architecture.epsilon_key(), sizes.norm_epsilon);
  if (architecture.positions != Positions::kLearned)
    set("rope.dimension_count", sizes.rotated_size());
  for (const Setting& setting : architecture.settings) {
    if (const auto* whole = std::get_if<Index ModelConfig::*>(&setting.field)) {
      if (sizes.**whole != 0) set(setting.key, sizes.**whole);
    } else if (const float value = sizes.*std::get<float ModelConfig::*>(setting.field);
               value != 0) {
      metadata.set(architecture.key(setting.key), value);
    }
  }
}

Checkpoint without_fusions(const Checkpoint& model) {
  TensorsByName tensors;
  for (const Tensor& tensor : model.tensors) tensors.emplace(tensor.name, &tensor);
  Checkpoint apart = model;
  std::map<std::string, Index> outputs_taken;
  for (const TensorRule& rule : tensor_rules(architecture_of(model), read_config(model))) {
    const auto name = fused_name(tensors, rule);
    if (!name || !tensors.contains(*name)) continue;
    Index& first = outputs_taken[*name];
    apart.tensors.insert(std::ranges::find(apart.tensors, *name, &Tensor::name),
                         part_of_fusion(*tensors.at(*name), first, rule));
    first += rule.shape[output_dimension(rule)];
  }
  std::erase_if(apart.tensors,
                [&](const Tensor& tensor) { return outputs_taken.contains(tensor.name); });
  return apart;
}

ModelConfig read_config(const Checkpoint& checkpoint) {
  const Architecture& architecture = architecture_of(checkpoint);
  const Index vocabulary = checkpoint.at(kEmbeddingTensor).rows();
  return with_context(checkpoint.origin, [&] {
    const Metadata& metadata = checkpoint.metadata;
    ModelConfig config = read_sizes(architecture, checkpoint);
    check_tensors(architecture, config, checkpoint);
    const auto* tokens = metadata.array<std::string>("tokenizer.ggml.tokens");
    if (tokens != nullptr && std::ssize(*tokens) > vocabulary) {
      fail("there are {} tokens, and the embedding has {} rows", tokens->size(), vocabulary);
    }
    if (config.positions != Positions::kLearned) read_frequencies(architecture, checkpoint, config);
    return config;
  });
}

}  // namespace bitmill
