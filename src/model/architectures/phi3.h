#pragma once

#include "model/architecture.h"

namespace bitmill::architectures {

// Phi-3, Phi-3.5 and Phi-4.
inline Architecture phi3() {
  using enum Extent;
  Architecture model;
  model.name = "phi3";
  model.hf_models = {
      {"phi3", "Phi3ForCausalLM",
       R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
           "rms_norm_eps": 1e-5, "sliding_window": null, "use_sliding_window": true})"},
  };
  model.heads_fill_width = true;
  model.may_rotate_in_part = true;
  for (const char* divisors : {"rope_factors_long", "rope_factors_short"}) {
    model.before_layers.push_back(
        {.role = divisors, .hf_name = "", .cols = kRotatedPairs, .weight = Presence::kOptional});
  }
  model.each_layer = {
      {"attn_norm", "input_layernorm", kWidth},
      {"attn_qkv", "self_attn.qkv_proj", kWidth, kQueriesKeysValues},
      {"attn_output", "self_attn.o_proj", kQueries, kWidth},
      {"ffn_norm", "post_attention_layernorm", kWidth},
      {"ffn_up", "mlp.gate_up_proj", kWidth, kTwiceFfn},
      {"ffn_down", "mlp.down_proj", kFfn, kWidth},
  };
  return model;
}

}  // namespace bitmill::architectures
