#pragma once

#include "model/architectures/parts.h"

namespace bitmill::architectures {

inline Architecture qwen2() {
  using enum Extent;
  using enum Presence;
  Architecture model;
  model.name = "qwen2";
  model.hf_models = {
      {"qwen2", "Qwen2ForCausalLM",
       R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "sliding_window": 4096})"},
  };
  model.heads_fill_width = true;
  model.each_layer = {
      {"attn_norm", "input_layernorm", kWidth},
      {"attn_q", "self_attn.q_proj", kWidth, kQueries, kRequired},
      {"attn_k", "self_attn.k_proj", kWidth, kKeys, kRequired},
      {"attn_v", "self_attn.v_proj", kWidth, kKeys, kRequired},
      {"attn_output", "self_attn.o_proj", kQueries, kWidth},
      {"ffn_norm", "post_attention_layernorm", kWidth},
  };
  model.each_layer = model.each_layer + gated_feed_forward();
  return model;
}

}  // namespace bitmill::architectures
