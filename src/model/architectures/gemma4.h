#pragma once

#include <cmath>

#include "model/architectures/gemma.h"

namespace bitmill::architectures {

// GGUF gives the global layers' sizes under the usual keys, and config.json the local ones'.
inline void read_gemma4_keys(const ModelKeys& keys, ModelConfig& config) {
  config.local_layers = keys.marked_layers(kLocalLayersKey, kLocalLayersKey, 6, config.layers);
  config.local_head_size = keys.size("attention.key_length_swa");
  if (keys.size("attention.value_length_swa") != config.local_head_size ||
      keys.size("rope.dimension_count_swa", config.local_head_size) != config.local_head_size) {
    fail("keys, values and rotary positions must all have the local head's size");
  }
  config.local_kv_heads = keys.sizes("attention.head_count_kv", config.kv_heads).front();
  config.sharing_ffn_width = keys.sizes("feed_forward_length", config.ffn_width).back();
  const auto first_global =
      std::ranges::find(config.local_layers, false) - config.local_layers.begin();
  config.global_keys_are_values =
      !keys.has_tensor(first_global, "attn_v") && !keys.has_tensor(first_global, "attn_qkv");
  config.embedding_scale = std::sqrt(static_cast<float>(config.width));
  config.attention_scale = 1;
  config.normalizes_values = true;
}

inline void read_gemma4_settings(const Json& settings, HfConfig& result) {
  ModelConfig& sizes = result.sizes;
  sizes.local_layers = layers_of_type(settings, "sliding_attention", 6, sizes.layers);
  sizes.local_layers.back() = false;
  sizes.local_head_size = sizes.head_size;
  sizes.local_kv_heads = sizes.kv_heads;
  sizes.global_keys_are_values = setting(settings, "attention_k_eq_v") == true;
  if (setting(settings, "per_layer_config").is_null()) {
    sizes.head_size = count_or(settings, "global_head_dim", 512);
    if (sizes.global_keys_are_values) {
      sizes.kv_heads = count_or(settings, "num_global_key_value_heads", sizes.kv_heads);
    }
  }
  // Only the global layers are listed, all alike.
  for (const Json& global : setting(settings, "per_layer_config")) {
    sizes.head_size = count_or(global, "head_dim", sizes.head_size);
    sizes.kv_heads = count_or(global, "num_key_value_heads", sizes.kv_heads);
  }
  if (setting(settings, "use_double_wide_mlp") == true)
    sizes.sharing_ffn_width = 2 * sizes.ffn_width;
  if (setting(settings, "enable_moe_block") != true) sizes.experts = 0;

  const auto for_each_layer = [&](std::string_view key, Index LayerConfig::* size) {
    std::vector<std::int32_t> all(sizes.layers);
    for (Index i = 0; i < sizes.layers; ++i)
      all[i] = static_cast<std::int32_t>(sizes.layer(i).*size);
    if (std::ranges::count(all, all[0]) < sizes.layers) result.set(key, all);
  };
  for_each_layer("feed_forward_length", &LayerConfig::ffn_width);
  for_each_layer("attention.head_count_kv", &LayerConfig::kv_heads);
  result.set(kLocalLayersKey, sizes.local_layers);
  for (const char* key :
       {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
    result.set(key, static_cast<std::uint32_t>(sizes.local_head_size));
  }
  // llama.cpp wants this key even where it is zero.
  result.set("embedding_length_per_layer_input",
             static_cast<std::uint32_t>(sizes.layer_input_width));
}

inline void write_gemma4_settings(const ModelConfig& config, Json& settings) {
  settings.update({{"layer_types", layer_types(config)},
                   {"head_dim", config.local_head_size},
                   {"num_key_value_heads", config.local_kv_heads},
                   {"global_head_dim", config.head_size},
                   {"num_global_key_value_heads", config.kv_heads},
                   {"attention_k_eq_v", config.global_keys_are_values},
                   {"num_kv_shared_layers", config.sharing_layers},
                   {"use_double_wide_mlp", config.sharing_ffn_width > config.ffn_width},
                   {"hidden_size_per_layer_input", config.layer_input_width},
                   {"vocab_size_per_layer_input", config.vocabulary},
                   {"enable_moe_block", config.experts > 0}});
}

inline std::vector<SomeLayers> gemma4_parts() {
  using enum Extent;
  using enum Presence;
  using enum Arrangement;
  const auto keys = [](Presence presence) {
    return std::vector<Module>{
        {"attn_k", "self_attn.k_proj", kWidth, kKeys, kNever, kSame, presence},
        {"attn_k_norm", "self_attn.k_norm", kHead, kNone, kNever, kSame, presence}};
  };
  const auto values = [](Presence presence) {
    return std::vector<Module>{
        {"attn_v", "self_attn.v_proj", kWidth, kKeys, kNever, kSame, presence}};
  };
  return {
      {[](auto&, auto& layer) { return !layer.shares_cache; }, keys(kRequired)},
      {[](auto&, auto& layer) { return !layer.shares_cache && !layer.keys_are_values; },
       values(kRequired)},
      // Some files hold these although nothing uses them.
      {[](auto&, auto& layer) { return layer.shares_cache; }, keys(kOptional) + values(kOptional)},
      {[](auto& model, auto&) { return model.layer_input_width > 0; },
       {{"inp_gate", "per_layer_input_gate", kWidth, kLayerInput},
        {"proj", "per_layer_projection", kLayerInput, kWidth},
        {"post_norm", "post_per_layer_input_norm", kWidth}}},
      {has_experts,
       {{"post_ffw_norm_1", "post_feedforward_layernorm_1", kWidth},
        {"pre_ffw_norm_2", "pre_feedforward_layernorm_2", kWidth},
        {"post_ffw_norm_2", "post_feedforward_layernorm_2", kWidth},
        {"ffn_gate_inp", "router.proj", kWidth, kExperts},
        parameter({"ffn_gate_inp.scale", "router.scale", kWidth}),
        parameter({"ffn_down_exps.scale", "router.per_expert_scale", kExperts}),
        parameter({"ffn_gate_up_exps.weight", "experts.gate_up_proj", kWidth, kTwiceExpertFfn,
                   kNever, kFusedExperts}),
        parameter({"ffn_down_exps.weight", "experts.down_proj", kExpertFfn, kWidth, kNever,
                   kFusedExperts})}},
  };
}

inline Architecture gemma4() {
  using enum Extent;
  Architecture model = gemma("gemma4", Arrangement::kSame);
  model.hf_models = {
      {"gemma4_text", "Gemma4ForCausalLM",
       R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "num_key_value_heads": 4,
           "head_dim": 256, "sliding_window": 512, "hidden_size_per_layer_input": 256,
           "tie_word_embeddings": true, "rope_parameters": {"full_attention":
             {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"},
  };
  model.has_local_rope = true;
  model.printed_tokens = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                          "<|tool_response>", "<tool_response|>", "<|\"|>"};
  model.settings =
      model.settings + expert_settings("top_k_experts") +
      std::vector<Setting>{
          {"num_kv_shared_layers", "attention.shared_kv_layers", &ModelConfig::sharing_layers},
          {"hidden_size_per_layer_input", "embedding_length_per_layer_input",
           &ModelConfig::layer_input_width}};
  model.read_keys = read_gemma4_keys;
  model.read_hf = read_gemma4_settings;
  model.write_hf = write_gemma4_settings;
  model.before_layers =
      model.before_layers +
      std::vector<Module>{
          {"rope_freqs", "", kRotatedPairs},
          {"per_layer_token_embd", "embed_tokens_per_layer", kAllLayerInputs, kVocabulary},
          {"per_layer_model_proj", "per_layer_model_projection", kWidth, kAllLayerInputs},
          {"per_layer_proj_norm", "per_layer_projection_norm", kLayerInput}};
  model.each_layer =
      model.each_layer + std::vector<Module>{{"attn_q", "self_attn.q_proj", kWidth, kQueries},
                                             {"attn_q_norm", "self_attn.q_norm", kHead},
                                             {"attn_output", "self_attn.o_proj", kQueries, kWidth},
                                             parameter({.role = "layer_output_scale.weight",
                                                        .hf_name = "layer_scalar",
                                                        .cols = kNone,
                                                        .weight = Presence::kOptional})};
  model.some_layers = gemma4_parts();
  return model;
}

}  // namespace bitmill::architectures
