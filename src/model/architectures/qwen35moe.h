#pragma once

#include "model/architectures/qwen35.h"

namespace bitmill::architectures {

inline Architecture qwen35moe() {
  using enum Extent;
  Architecture model = qwen35();
  model.name = "qwen35moe";
  model.hf_models = {
      {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", model.hf_models.front().defaults}};
  model.settings = model.settings + expert_settings();
  model.settings.push_back({"shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                            &ModelConfig::shared_expert_width});
  const std::vector<Module> shared_expert{
      {"ffn_gate_shexp", "mlp.shared_expert.gate_proj", kWidth, kSharedFfn},
      {"ffn_up_shexp", "mlp.shared_expert.up_proj", kWidth, kSharedFfn},
      {"ffn_down_shexp", "mlp.shared_expert.down_proj", kSharedFfn, kWidth},
      {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", kWidth, kNone, Presence::kNever,
       Arrangement::kOnlyRow}};
  model.some_layers.push_back({has_experts, routed_experts() + shared_expert});
  return model;
}

}  // namespace bitmill::architectures
