#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"

namespace bitmill {

// A dimension of a tensor, in terms of the model's sizes.
enum class Extent {
  kNone,
  kWidth,
  kFfn,
  kQueries,  // Of all heads together, as are the next two.
  kKeys,
  kQueriesKeysValues,
  kHead,
  kHalfHead,
  kVocabulary,
  kContext,
};

enum class Presence { kNever, kOptional, kRequired };

// What turns Hugging Face's values into GGUF's.
enum class Arrangement { kSame, kInterleaveHeadHalves, kTranspose };

// A weight, and perhaps a bias.
struct Module {
  std::string_view role;     // Its name in GGUF.
  std::string_view hf_name;  // Empty if Hugging Face does not store it.
  Extent cols;
  Extent rows = Extent::kNone;
  Presence bias = Presence::kNever;
  Arrangement arrangement = Arrangement::kSame;
  Presence weight = Presence::kRequired;
};

// What config.json calls each size.
struct HfKeys {
  std::string_view layers = "num_hidden_layers";
  std::string_view width = "hidden_size";
  std::string_view ffn_width = "intermediate_size";
  std::string_view heads = "num_attention_heads";
  std::string_view kv_heads = "num_key_value_heads";  // Empty: one for each head.
  std::string_view head_size = "head_dim";            // Empty: the heads share out the width.
  std::string_view context = "max_position_embeddings";
  std::string_view norm_epsilon = "rms_norm_eps";
};

// One model class of `transformers`.
struct HfModel {
  std::string_view type;
  std::string_view class_name;
  std::string_view defaults;  // JSON: what that class assumes where config.json is silent.
};

// All that tells one family of models from another, for reading, writing and running it. The
// initial values are those that most families share.
struct Architecture {
  std::string_view name;  // As `general.architecture` has it.
  std::vector<HfModel> hf_models;
  NormKind norm = NormKind::kRms;
  FeedForward feed_forward = FeedForward::kGatedSilu;
  Positions positions = Positions::kRotateHalves;
  // Whether llama.cpp insists that the heads add up to the width.
  bool heads_fill_width = false;

  HfKeys hf_keys{};
  // JSON: settings of config.json, each with the only values that we can honour.
  std::string_view hf_fixed = R"({"hidden_act": ["silu", "swish"]})";
  std::string_view hf_prefix = "model.";  // Of every tensor but the head; optional when reading.
  std::string_view hf_layer_prefix = "layers.";
  // The endings of the names of stored tensors that are not weights.
  std::vector<std::string_view> hf_ignored = {"rotary_emb.inv_freq"};

  std::vector<Module> before_layers = {
      {"token_embd", "embed_tokens", Extent::kWidth, Extent::kVocabulary}};
  std::vector<Module> each_layer;
  std::vector<Module> after_layers = {{"output_norm", "norm", Extent::kWidth}};

  // "block_count" gives "llama.block_count".
  std::string key(std::string_view ending) const {
    return std::string(name).append(".").append(ending);
  }
  std::string epsilon_key() const {
    return key(norm == NormKind::kRms ? "attention.layer_norm_rms_epsilon"
                                      : "attention.layer_norm_epsilon");
  }
};

std::span<const Architecture> all_architectures();
// Null if there is none.
const Architecture* find_architecture(std::string_view name);

inline constexpr std::string_view kEmbeddingTensor = "token_embd.weight";
inline constexpr std::string_view kHeadTensor = "output.weight";
inline constexpr std::string_view kRopeDivisorsTensor = "rope_freqs.weight";

// One tensor that a model has or may have.
struct TensorRule {
  std::string name;
  std::string hf_name;  // With the prefix.
  std::vector<Index> shape;
  bool is_required;
  Arrangement arrangement;
};

// In the order of use, ending with the head, which is optional in every architecture.
std::vector<TensorRule> tensor_rules(const Architecture& architecture, const ModelConfig& sizes);

}  // namespace bitmill
