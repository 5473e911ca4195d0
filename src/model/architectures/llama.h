#pragma once

#include "model/architectures/parts.h"
#include "model/hf_config.h"
#include "model/hf_settings.h"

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
      {"mixtral", "MixtralForCausalLM",
       R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_key_value_heads": 8,
           "rope_theta": 1e6, "sliding_window": null, "use_sliding_window": true,
           "num_experts": 8, "num_experts_per_tok": 2})"},
  };
  model.settings = expert_settings();
  // Merging tools leave settings for experts in the configs of dense models.
  model.read_hf = [](const Json& settings, HfConfig& result) {
    const Json& type = setting(settings, "model_type");
    if (type == "llama" || type == "mistral") result.sizes.experts = 0;
  };
  model.positions = Positions::kRotateAdjacent;
  model.before_layers.push_back({"rope_freqs", "", kRotatedPairs, kNone, kNever, kSame, kOptional});
  model.each_layer = std::vector<Module>{{"attn_norm", "input_layernorm", kWidth}} +
                     separate_attention(kOptional, kInterleaveHeadHalves);
  model.each_layer.push_back({"ffn_norm", "post_attention_layernorm", kWidth});
  model.some_layers = {
      {has_no_experts, gated_feed_forward(kOptional)},
      {has_experts,
       routed_experts("block_sparse_moe.gate", "block_sparse_moe.experts.*.w1",
                      "block_sparse_moe.experts.*.w3", "block_sparse_moe.experts.*.w2")},
  };
  return model;
}

}  // namespace bitmill::architectures
