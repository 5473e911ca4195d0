#pragma once

#include "model/architecture.h"

namespace bitmill::architectures {

inline Architecture llama() {
  using enum Extent;
  using enum Presence;
  using enum Arrangement;
  Architecture model;
  model.name = "llama";
  model.hf_models = {
      {"llama", "LlamaForCausalLM",
       R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "num_hidden_layers": 32,
           "hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32})"},
      {"mistral", "MistralForCausalLM",
       R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "num_key_value_heads": 8,
           "sliding_window": 4096, "use_sliding_window": true})"},
  };
  model.positions = Positions::kRotateAdjacent;
  model.before_layers.push_back({"rope_freqs", "", kHalfHead, kNone, kNever, kSame, kOptional});
  model.each_layer = {
      {"attn_norm", "input_layernorm", kWidth},
      {"attn_q", "self_attn.q_proj", kWidth, kQueries, kOptional, kInterleaveHeadHalves},
      {"attn_k", "self_attn.k_proj", kWidth, kKeys, kOptional, kInterleaveHeadHalves},
      {"attn_v", "self_attn.v_proj", kWidth, kKeys, kOptional},
      {"attn_output", "self_attn.o_proj", kQueries, kWidth, kOptional},
      {"ffn_norm", "post_attention_layernorm", kWidth},
      {"ffn_gate", "mlp.gate_proj", kWidth, kFfn, kOptional},
      {"ffn_up", "mlp.up_proj", kWidth, kFfn, kOptional},
      {"ffn_down", "mlp.down_proj", kFfn, kWidth, kOptional},
  };
  return model;
}

}  // namespace bitmill::architectures
