#pragma once

#include "model/architectures/parts.h"
#include "model/hf_config.h"
#include "model/hf_settings.h"

namespace bitmill::architectures {

// Every fourth layer has no positions. llama.cpp has that built in.
inline Architecture smollm3() {
  using enum Extent;
  static constexpr Index kPeriod = 4;
  Architecture model;
  model.name = "smollm3";
  model.hf_models = {
      {"smollm3", "SmolLM3ForCausalLM",
       R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "num_key_value_heads": 4,
           "rope_theta": 2e6, "tie_word_embeddings": true})"},
  };
  model.positions = Positions::kRotateAdjacent;
  model.read_keys = [](const ModelKeys& /*keys*/, ModelConfig& config) {
    config.unrotated_every = kPeriod;
  };
  model.read_hf = [](const Json& settings, HfConfig& result) {
    const std::vector<bool> rotating = all_but_every(kPeriod, result.sizes.layers);
    require(settings, "no_rope_layers", std::vector<int>(rotating.begin(), rotating.end()));
    require(settings, "no_rope_layer_interval", kPeriod);
  };
  model.each_layer = std::vector<Module>{{"attn_norm", "input_layernorm", kWidth},
                                         {"ffn_norm", "post_attention_layernorm", kWidth}} +
                     separate_attention(Presence::kNever, Arrangement::kInterleaveHeadHalves) +
                     gated_feed_forward();
  return model;
}

}  // namespace bitmill::architectures
