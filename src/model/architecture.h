#pragma once

#include <algorithm>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "model/config.h"

namespace bitmill {

struct HfConfig;
class ModelKeys;

// A dimension of a tensor, in terms of the model's sizes. A tensor is absent if one of its is zero.
enum class Extent {
  kNone,
  kWidth,
  kFfn,
  kTwiceFfn,
  kQueries,  // Of all heads together, as are the next three.
  kTwiceQueries,
  kKeys,
  kQueriesKeysValues,
  kHead,
  kRotatedPairs,
  kVocabulary,
  kContext,
  kExperts,
  kExpertFfn,
  kTwiceExpertFfn,
  kSharedFfn,
  kLayerInput,
  kAllLayerInputs,
  kDeltaHeads,  // Of values.
  kDeltaHead,
  kDeltaValues,
  kDeltaChannels,  // Its queries, keys and values.
  kConvolution,
};

enum class Presence { kNever, kOptional, kRequired };

// What turns Hugging Face's values into GGUF's.
enum class Arrangement {
  kSame,
  kInterleaveHeadHalves,
  kTranspose,
  kAddOne,
  kOnlyRow,  // A matrix of one row becomes a vector.
  // GGUF has a third dimension for the experts. Hugging Face has that too, or a matrix for each.
  kFusedExperts,
  kSeparateExperts,
  // The delta rule's value heads, which are the last rows (of a vector, values) or the columns.
  // Those that share a key head are adjacent in Hugging Face, and a round of key heads apart in
  // GGUF.
  kDealRows,
  kDealColumns,
  kDealConvolution,  // Also drops a dimension of one.
  kDealDecay,        // Also makes x into -exp(x).
};

// A weight, and perhaps a bias.
struct Module {
  std::string_view role;  // Its name in GGUF.
  // Empty if Hugging Face does not store it. "*" stands for an expert's number.
  std::string_view hf_name;
  Extent cols;
  Extent rows = Extent::kNone;
  Presence bias = Presence::kNever;
  Arrangement arrangement = Arrangement::kSame;
  Presence weight = Presence::kRequired;
  // Where version 5 of transformers keeps it, in full, if that differs.
  std::string_view hf_newer_name{};
  bool is_named_in_full = false;  // No ".weight" is added.
};

// Modules that only some layers, or only some models of a family, have.
struct SomeLayers {
  bool (*have_them)(const ModelConfig& model, const LayerConfig& layer);
  std::vector<Module> modules;
};

// A number that only some families have, by its names in config.json and GGUF. Zero is as if
// absent.
struct Setting {
  std::string_view hf_name;
  std::string_view key;
  std::variant<Index ModelConfig::*, float ModelConfig::*> field;
  // What llama.cpp takes an absent key for. If there is such a value, the setting cannot be off.
  float assumed = 0;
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
  bool may_untie_head = true;
  bool may_rotate_in_part = false;
  bool has_local_rope = false;  // Its layers with a window have their own base, and no scaling.

  std::vector<Setting> settings;
  // For what the tables cannot say; any may be null. The first also has what llama.cpp assumes
  // without a key, and the second may set further keys.
  void (*read_keys)(const ModelKeys& keys, ModelConfig& config) = nullptr;
  void (*read_hf)(const nlohmann::json& settings, HfConfig& result) = nullptr;
  void (*write_hf)(const ModelConfig& config, nlohmann::json& settings) = nullptr;

  HfKeys hf_keys{};
  // JSON: settings of config.json, each with the only values that we can honour.
  std::string_view hf_fixed = R"({"hidden_act": ["silu", "swish"]})";
  std::string_view hf_prefix = "model.";  // Of every tensor but the head; optional when reading.
  std::string_view hf_layer_prefix = "layers.";
  // The endings of the names of stored tensors that are not weights.
  std::vector<std::string_view> hf_ignored = {"rotary_emb.inv_freq"};
  // Special tokens that llama.cpp must print, because its parser of replies looks for them.
  std::vector<std::string_view> printed_tokens;

  std::vector<Module> before_layers = {
      {"token_embd", "embed_tokens", Extent::kWidth, Extent::kVocabulary}};
  std::vector<Module> each_layer;
  std::vector<SomeLayers> some_layers;
  std::vector<Module> after_layers = {{"output_norm", "norm", Extent::kWidth}};

  // "block_count" gives "llama.block_count".
  std::string key(std::string_view ending) const {
    return std::string(name).append(".").append(ending);
  }
  bool has_setting(std::string_view ending) const {
    return std::ranges::contains(settings, ending, &Setting::key);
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
inline constexpr std::string_view kShortDivisorsTensor = "rope_factors_short.weight";
inline constexpr std::string_view kLongDivisorsTensor = "rope_factors_long.weight";

// One tensor that a model has or may have.
struct TensorRule {
  std::string name;
  std::string hf_name;  // With the prefix.
  std::vector<Index> shape;
  bool is_required;
  Arrangement arrangement;
  std::string hf_newer_name{};
};

// In the order of use, ending with the head, which is optional in every architecture.
std::vector<TensorRule> tensor_rules(const Architecture& architecture, const ModelConfig& sizes);

}  // namespace bitmill
