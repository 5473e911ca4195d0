#pragma once

#include "model/architectures/parts.h"
#include "model/hf_config.h"
#include "model/hf_settings.h"
#include "model/model_keys.h"

namespace bitmill::architectures {

inline constexpr std::string_view kRecurrentLayersKey = "attention.recurrent_layers";
inline constexpr std::string_view kAttentionPeriodKey = "full_attention_interval";

inline void read_qwen35_keys(const ModelKeys& keys, ModelConfig& config) {
  config.recurrent_layers =
      keys.marked_layers(kRecurrentLayersKey, kAttentionPeriodKey, 4, config.layers);
  config.gates_attention = true;
}

inline void read_qwen35_settings(const Json& settings, HfConfig& result) {
  ModelConfig& sizes = result.sizes;
  require(settings, "linear_value_head_dim", sizes.delta_head_size);
  sizes.recurrent_layers = layers_of_type(
      settings, "linear_attention", count_or(settings, "full_attention_interval", 4), sizes.layers);
  result.set_marked_layers(kRecurrentLayersKey, kAttentionPeriodKey, 4, sizes.recurrent_layers);
  result.set("ssm.inner_size",
             static_cast<std::uint32_t>(sizes.delta_value_heads * sizes.delta_head_size));
  // Which pairs turn with time, height and width. In text, all three are the position.
  std::vector<std::int32_t> sections{11, 11, 10};
  const Json& stated = setting(setting(settings, "rope_parameters"), "mrope_section");
  if (!stated.is_null()) stated.get_to(sections);
  sections.resize(4);
  result.set("rope.dimension_sections", sections);
}

inline void write_qwen35_settings(const ModelConfig& config, Json& settings) {
  settings["layer_types"] = layer_types(config);
  settings["linear_value_head_dim"] = config.delta_head_size;
}

// Attention in some layers, and the gated delta rule in the others.
inline Architecture qwen35() {
  using enum Extent;
  using enum Presence;
  using enum Arrangement;
  Architecture model;
  model.name = "qwen35";
  model.hf_models = {
      {"qwen3_5_text", "Qwen3_5ForCausalLM",
       R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 256,
           "partial_rotary_factor": 0.25})"},
  };
  model.hf_fixed = R"({"hidden_act": ["silu", "swish"], "attn_output_gate": [true]})";
  model.may_rotate_in_part = true;
  model.settings = {
      {"linear_num_key_heads", "ssm.group_count", &ModelConfig::delta_key_heads},
      {"linear_num_value_heads", "ssm.time_step_rank", &ModelConfig::delta_value_heads},
      {"linear_key_head_dim", "ssm.state_size", &ModelConfig::delta_head_size},
      {"linear_conv_kernel_dim", "ssm.conv_kernel", &ModelConfig::convolution_length},
  };
  model.read_keys = read_qwen35_keys;
  model.read_hf = read_qwen35_settings;
  model.write_hf = write_qwen35_settings;
  model.each_layer = {norm_from_zero("attn_norm", "input_layernorm"),
                      norm_from_zero("post_attention_norm", "post_attention_layernorm")};
  model.some_layers = {
      {[](auto&, auto& layer) { return !layer.is_recurrent; },
       {{"attn_q", "self_attn.q_proj", kWidth, kTwiceQueries},
        {"attn_k", "self_attn.k_proj", kWidth, kKeys},
        {"attn_v", "self_attn.v_proj", kWidth, kKeys},
        norm_from_zero("attn_q_norm", "self_attn.q_norm", kHead),
        norm_from_zero("attn_k_norm", "self_attn.k_norm", kHead),
        {"attn_output", "self_attn.o_proj", kQueries, kWidth}}},
      {[](auto&, auto& layer) { return layer.is_recurrent; },
       {{"attn_qkv", "linear_attn.in_proj_qkv", kWidth, kDeltaChannels, kNever, kDealRows},
        {"attn_gate", "linear_attn.in_proj_z", kWidth, kDeltaValues, kNever, kDealRows},
        {"ssm_beta", "linear_attn.in_proj_b", kWidth, kDeltaHeads, kNever, kDealRows},
        {"ssm_alpha", "linear_attn.in_proj_a", kWidth, kDeltaHeads, kNever, kDealRows},
        {"ssm_conv1d", "linear_attn.conv1d", kConvolution, kDeltaChannels, kNever,
         kDealConvolution},
        parameter({"ssm_a", "linear_attn.A_log", kDeltaHeads, kNone, kNever, kDealDecay}),
        parameter({"ssm_dt.bias", "linear_attn.dt_bias", kDeltaHeads, kNone, kNever, kDealRows}),
        {"ssm_norm", "linear_attn.norm", kDeltaHead},
        {"ssm_out", "linear_attn.out_proj", kDeltaValues, kWidth, kNever, kDealColumns}}},
      {has_no_experts, gated_feed_forward()},
  };
  model.after_layers = {norm_from_zero("output_norm", "norm")};
  return model;
}

}  // namespace bitmill::architectures
