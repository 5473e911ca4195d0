#include "model/model_keys.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "formats/opaque.h"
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
  if (metadata.integer(architecture->key("expert_count")).value_or(0) > 0) {
    return fmt::format("a {} mixture of experts cannot be run", name);
  }
  if (!metadata.flag(architecture->key("attention.causal")).value_or(true)) {
    return "a model whose attention is not causal cannot be run";
  }
  return "";
}

ModelConfig read_sizes(const Architecture& architecture, const Metadata& metadata) {
  const auto size = [&](std::string_view ending, std::optional<Index> otherwise = std::nullopt) {
    const auto value = metadata.integer(architecture.key(ending));
    if (value) return *value;
    if (!otherwise) fail("the key {} is missing", architecture.key(ending));
    return *otherwise;
  };
  ModelConfig config;
  config.norm = architecture.norm;
  config.feed_forward = architecture.feed_forward;
  config.positions = architecture.positions;
  config.layers = size("block_count");
  config.context = size("context_length");
  config.width = size("embedding_length");
  config.ffn_width = size("feed_forward_length");
  config.heads = size("attention.head_count");
  config.kv_heads = size("attention.head_count_kv", config.heads);
  const Index share = config.width / std::max<Index>(config.heads, 1);
  config.head_size = size("attention.key_length", share);
  if (size("attention.value_length", share) != config.head_size ||
      size("rope.dimension_count", config.head_size) != config.head_size) {
    fail("keys, values and rotary positions must all have the head's size, {}", config.head_size);
  }
  const auto epsilon = metadata.real(architecture.epsilon_key());
  if (!epsilon) fail("the key {} is missing", architecture.epsilon_key());
  config.norm_epsilon = static_cast<float>(*epsilon);
  return config;
}

using TensorsByName = std::map<std::string_view, const Tensor*>;

// llama.cpp takes one matrix in place of a layer's Q, K and V, whatever the architecture.
std::vector<TensorRule> allow_fused_attention(const TensorsByName& tensors,
                                              const ModelConfig& config,
                                              std::vector<TensorRule> rules) {
  std::vector<TensorRule> kept;
  for (TensorRule& rule : rules) {
    const auto [layer, role] = role_of(rule.name);
    if (tensors.contains(fmt::format("blk.{}.attn_qkv.weight", layer))) {
      if (role == "attn_k" || role == "attn_v") continue;
      if (role == "attn_q") {
        rule.name.insert(rule.name.rfind('.'), "kv");
        rule.shape.back() += 2 * config.kv_heads * config.head_size;
      }
    }
    kept.push_back(std::move(rule));
  }
  return kept;
}

void check_tensors(const Architecture& architecture, const ModelConfig& config,
                   const Checkpoint& checkpoint) {
  TensorsByName unclaimed;
  for (const Tensor& tensor : checkpoint.tensors) unclaimed.emplace(tensor.name, &tensor);
  const auto rules = allow_fused_attention(unclaimed, config, tensor_rules(architecture, config));
  for (const TensorRule& rule : rules) {
    const auto claimed = unclaimed.extract(rule.name);
    if (!claimed) {
      if (rule.is_required) fail("tensor {} is missing", rule.name);
    } else if (const Tensor& tensor = *claimed.mapped(); tensor.shape != rule.shape) {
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

}  // namespace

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

void check_sizes(const Architecture& architecture, const ModelConfig& sizes) {
  const auto check = [](std::string_view what, Index value, Index limit) {
    if (value < 1 || value > limit) fail("the {} is {}, and must be 1 to {}", what, value, limit);
  };
  check("number of layers", sizes.layers, kMostLayers);
  check("width", sizes.width, kLargestSize);
  check("feed-forward width", sizes.ffn_width, kLargestSize);
  check("number of heads", sizes.heads, kLargestSize);
  check("number of key heads", sizes.kv_heads, sizes.heads);
  check("head size", sizes.head_size, kLargestSize / sizes.heads);
  check("context length", sizes.context, kLongestContext);
  check("size of the vocabulary", sizes.vocabulary, kLargestSize);
  if (sizes.heads % sizes.kv_heads != 0) {
    fail("{} heads cannot share {} key heads evenly", sizes.heads, sizes.kv_heads);
  }
  if (architecture.positions != Positions::kLearned && sizes.head_size % 2 != 0) {
    fail("rotary positions need an even head size, not {}", sizes.head_size);
  }
  if (architecture.heads_fill_width && sizes.heads * sizes.head_size != sizes.width) {
    fail("{} heads of {} must make up the width, {}", sizes.heads, sizes.head_size, sizes.width);
  }
  if (!std::isfinite(sizes.norm_epsilon) || sizes.norm_epsilon < 0) {
    fail("the norm's epsilon is {}", sizes.norm_epsilon);
  }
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
  if (architecture.positions != Positions::kLearned) set("rope.dimension_count", sizes.head_size);
}

ModelConfig read_config(const Checkpoint& checkpoint) {
  const Architecture& architecture = architecture_of(checkpoint);
  const Index vocabulary = checkpoint.at(kEmbeddingTensor).rows();
  return with_context(checkpoint.origin, [&] {
    const Metadata& metadata = checkpoint.metadata;
    ModelConfig config = read_sizes(architecture, metadata);
    config.vocabulary = vocabulary;
    check_sizes(architecture, config);
    check_tensors(architecture, config, checkpoint);
    const auto* tokens = metadata.array<std::string>("tokenizer.ggml.tokens");
    if (tokens != nullptr && std::ssize(*tokens) > vocabulary) {
      fail("there are {} tokens, and the embedding has {} rows", tokens->size(), vocabulary);
    }
    if (config.positions != Positions::kLearned) {
      const Rope rope = Rope::from_keys(architecture, metadata, config.context);
      const Tensor* divisors = checkpoint.find(kRopeDivisorsTensor);
      config.rope_frequencies = rope.frequencies(
          config.head_size, divisors == nullptr ? std::vector<float>() : divisors->to_floats());
      config.rope_magnitude = static_cast<float>(rope.magnitude());
    }
    return config;
  });
}

}  // namespace bitmill
