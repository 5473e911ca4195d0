#pragma once

#include "model/architectures/parts.h"

namespace bitmill::architectures {

inline Architecture qwen3() {
  using enum Extent;
  Architecture model;
  model.name = "qwen3";
  model.hf_models = {
      {"qwen3", "Qwen3ForCausalLM",
       R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 128,
           "sliding_window": 4096})"},
  };
  model.each_layer = {
      {"attn_norm", "input_layernorm", kWidth},
      {"attn_q", "self_attn.q_proj", kWidth, kQueries},
      {"attn_k", "self_attn.k_proj", kWidth, kKeys},
      {"attn_v", "self_attn.v_proj", kWidth, kKeys},
      {"attn_q_norm", "self_attn.q_norm", kHead},
      {"attn_k_norm", "self_attn.k_norm", kHead},
      {"attn_output", "self_attn.o_proj", kQueries, kWidth},
      {"ffn_norm", "post_attention_layernorm", kWidth},
  };
  model.some_layers = {{has_no_experts, gated_feed_forward()}};
  return model;
}

}  // namespace bitmill::architectures
