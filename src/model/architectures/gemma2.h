#pragma once

#include "model/architectures/gemma.h"

namespace bitmill::architectures {

inline Architecture gemma2() {
  Architecture model = early_gemma<2, 46>("gemma2");
  model.hf_models = {
      {"gemma2", "Gemma2ForCausalLM",
       R"({"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "num_key_value_heads": 4,
           "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
           "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
           "tie_word_embeddings": true})"},
  };
  model.may_untie_head = false;
  model.settings = {
      {"sliding_window", "attention.sliding_window", &ModelConfig::window, 4096},
      {"attn_logit_softcapping", "attn_logit_softcapping", &ModelConfig::score_cap, 50},
      {"final_logit_softcapping", "final_logit_softcapping", &ModelConfig::logit_cap, 30},
  };
  return model;
}

}  // namespace bitmill::architectures
