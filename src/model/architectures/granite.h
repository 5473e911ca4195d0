#pragma once

#include <cmath>

#include "model/architectures/llama.h"
#include "model/hf_settings.h"
#include "model/model_keys.h"

namespace bitmill::architectures {

inline Architecture granite() {
  Architecture model = llama();
  model.name = "granite";
  model.hf_models = {
      {"granite", "GraniteForCausalLM",
       R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "attention_multiplier": 1})"},
  };
  model.settings = {
      {"embedding_multiplier", "embedding_scale", &ModelConfig::embedding_scale},
      {"attention_multiplier", "attention.scale", &ModelConfig::attention_scale},
      {"residual_multiplier", "residual_scale", &ModelConfig::residual_scale},
      {"logits_scaling", "logit_scale", &ModelConfig::logit_divisor},
  };
  model.read_keys = [](const ModelKeys& keys, ModelConfig& config) {
    if (!keys.flag("rope.scaling.finetuned", true)) config.unrotated_every = 1;
    if (config.attention_scale == 0) {
      config.attention_scale = 1 / std::sqrt(static_cast<float>(config.head_size));
    }
  };
  model.write_hf = [](const ModelConfig& config, Json& /*settings*/) {
    if (config.unrotated_every > 0) fail("config.json has no way to switch RoPE off");
  };
  return model;
}

}  // namespace bitmill::architectures
