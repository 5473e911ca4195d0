#pragma once

#include "model/hf_config.h"
#include "model/hf_layout.h"
#include "support/tiny_model.h"

// Small random models of every family. Those that TinyModel cannot spell are made from the
// architecture tables, which tests/peers checks against transformers.
namespace bitmill {

// What each adds to TinyModel's config.json. Every token uses every expert, so that rounding cannot
// tip a choice.
inline const Json& family_settings() {
  static const Json all = Json::parse(R"({
    "gemma2": {"query_pre_attn_scalar": 16, "sliding_window": 40, "attn_logit_softcapping": 2,
               "final_logit_softcapping": 3, "tie_word_embeddings": true},
    "gemma3_text": {"query_pre_attn_scalar": 16, "sliding_window": 40, "sliding_window_pattern": 2, "final_logit_softcapping": 3},
    "gemma4_text": {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 40,
                    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
                    "global_head_dim": 32, "attention_k_eq_v": true, "num_global_key_value_heads": 1,
                    "use_double_wide_mlp": true, "hidden_size_per_layer_input": 8,
                    "enable_moe_block": true, "num_experts": 4, "top_k_experts": 4,
                    "moe_intermediate_size": 16},
    "granite": {"embedding_multiplier": 3, "attention_multiplier": 0.1, "residual_multiplier": 0.5,
                "logits_scaling": 2},
    "phi3": {"partial_rotary_factor": 0.25},
    "smollm3": {"num_hidden_layers": 4},
    "mixtral": {"num_hidden_layers": 1, "num_local_experts": 12, "num_experts_per_tok": 12},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 32,
                  "norm_topk_prob": true},
    "qwen3_5_text": {"full_attention_interval": 2, "linear_num_key_heads": 2,
                     "linear_num_value_heads": 6, "linear_key_head_dim": 20,
                     "linear_conv_kernel_dim": 4}})");
  return all;
}

inline TinyModel family_member(const std::string& type) {
  return {.type = type, .settings = family_settings().value(type, Json::object())};
}

inline TinyModel::Weights family_weights(const TinyModel& model,
                                         const std::filesystem::path& scratch) {
  if (!family_settings().contains(model.type)) return model.weights();
  std::filesystem::create_directories(scratch);
  write_json(scratch / "config.json", model.config());
  const HfConfig config = read_hf_config(scratch);
  TinyModel::Builder builder{std::mt19937(model.seed), {}};
  TinyModel::Weights weights;
  for (const TensorRule& rule : tensor_rules(*config.architecture, config.sizes)) {
    if (rule.name == kHeadTensor ? config.ties_head : !rule.is_required || rule.hf_name.empty())
      continue;
    for (const TensorRule& part : hf_parts(rule)) {
      if (part.shape.size() > 1) {
        builder.add(part.name, part.shape, 0, 1 / std::sqrt(static_cast<float>(part.shape[0])));
      } else {
        builder.add(part.name, part.shape, part.name.ends_with("ssm_a") ? -1 : 1, 0.2F);
      }
      weights[part.hf_name] = to_hf_layout(builder.made.at(part.name), part, config.sizes);
    }
  }
  return weights;
}

inline Checkpoint open_family(const TinyModel& model, const std::filesystem::path& folder) {
  return open_checkpoint({model.write(folder, family_weights(model, folder))});
}

}  // namespace bitmill
