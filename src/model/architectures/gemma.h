#pragma once

#include <cmath>

#include "model/architectures/parts.h"
#include "model/hf_config.h"
#include "model/hf_settings.h"
#include "model/model_keys.h"

namespace bitmill::architectures {

// What Gemma 2, 3 and 4 have in common.
inline Architecture gemma(std::string_view name, Arrangement norms) {
  using enum Extent;
  using enum Presence;
  Architecture model;
  model.name = name;
  model.feed_forward = FeedForward::kGatedGelu;
  model.hf_fixed = R"({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new"]})";
  model.settings = {
      {"sliding_window", "attention.sliding_window", &ModelConfig::window},
      {"final_logit_softcapping", "final_logit_softcapping", &ModelConfig::logit_cap}};
  model.each_layer =
      std::vector<Module>{
          {"attn_norm", "input_layernorm", kWidth, kNone, kNever, norms},
          {"post_attention_norm", "post_attention_layernorm", kWidth, kNone, kNever, norms},
          {"ffn_norm", "pre_feedforward_layernorm", kWidth, kNone, kNever, norms},
          {"post_ffw_norm", "post_feedforward_layernorm", kWidth, kNone, kNever, norms}} +
      gated_feed_forward();
  model.after_layers = {{"output_norm", "norm", kWidth, kNone, kNever, norms}};
  return model;
}

inline constexpr std::string_view kLocalLayersKey = "attention.sliding_window_pattern";

// What Gemma 2 and 3 have in common. GGUF has no key for the factor on the scores: llama.cpp tells
// the one model whose factor differs by its number of layers.
template <Index kPeriod, Index kLayersOf27b>
Architecture early_gemma(std::string_view name) {
  static constexpr auto kScoreDivisor = [](const ModelConfig& config) {
    return config.layers == kLayersOf27b ? config.width / config.heads : config.head_size;
  };
  Architecture model = gemma(name, Arrangement::kAddOne);
  model.each_layer = model.each_layer + separate_attention();
  model.read_keys = [](const ModelKeys& keys, ModelConfig& config) {
    config.local_layers =
        keys.marked_layers(kLocalLayersKey, kLocalLayersKey, kPeriod, config.layers);
    config.embedding_scale = std::sqrt(static_cast<float>(config.width));
    config.attention_scale = 1 / std::sqrt(static_cast<float>(kScoreDivisor(config)));
  };
  model.read_hf = [](const Json& settings, HfConfig& result) {
    require(settings, "query_pre_attn_scalar", kScoreDivisor(result.sizes));
    const Index period = count_or(settings, "sliding_window_pattern", kPeriod);
    result.set_marked_layers(
        kLocalLayersKey, kLocalLayersKey, kPeriod,
        layers_of_type(settings, "sliding_attention", period, result.sizes.layers));
  };
  model.write_hf = [](const ModelConfig& config, Json& settings) {
    settings["query_pre_attn_scalar"] = kScoreDivisor(config);
    settings["layer_types"] = layer_types(config);
  };
  return model;
}

}  // namespace bitmill::architectures
