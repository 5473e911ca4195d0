#pragma once

#include "model/architectures/qwen3.h"

namespace bitmill::architectures {

inline Architecture qwen3moe() {
  Architecture model = qwen3();
  model.name = "qwen3moe";
  model.hf_models = {
      {"qwen3_moe", "Qwen3MoeForCausalLM",
       R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "sliding_window": 4096,
           "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
           "moe_intermediate_size": 768, "norm_topk_prob": false})"},
  };
  model.hf_fixed = R"({"hidden_act": ["silu", "swish"], "norm_topk_prob": [true],
                       "decoder_sparse_step": [1], "mlp_only_layers": [[]]})";
  model.settings = expert_settings();
  model.some_layers.push_back({has_experts, routed_experts()});
  return model;
}

}  // namespace bitmill::architectures
