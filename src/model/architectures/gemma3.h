#pragma once

#include "model/architectures/gemma.h"

namespace bitmill::architectures {

inline Architecture gemma3() {
  Architecture model = early_gemma<6, 62>("gemma3");
  model.hf_models = {
      {"gemma3_text", "Gemma3ForCausalLM",
       R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "num_hidden_layers": 26,
           "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
           "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
           "sliding_window": 4096, "rope_theta": 1e6, "tie_word_embeddings": true})"},
  };
  model.hf_fixed = R"({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new"],
                       "attn_logit_softcapping": [null]})";
  model.has_local_rope = true;
  model.each_layer.push_back(norm_from_zero("attn_q_norm", "self_attn.q_norm", Extent::kHead));
  model.each_layer.push_back(norm_from_zero("attn_k_norm", "self_attn.k_norm", Extent::kHead));
  return model;
}

}  // namespace bitmill::architectures
