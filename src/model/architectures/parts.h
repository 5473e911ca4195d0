#pragma once

#include "model/architecture.h"

// What several families are put together from.
namespace bitmill::architectures {

template <class T>
std::vector<T> operator+(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// One tensor, whose names need not end in ".weight".
inline Module parameter(Module module) {
  module.is_named_in_full = true;
  return module;
}

// A norm that multiplies by one more than its stored weights.
inline Module norm_from_zero(std::string_view role, std::string_view hf_name,
                             Extent size = Extent::kWidth) {
  return {role, hf_name, size, Extent::kNone, Presence::kNever, Arrangement::kAddOne};
}

inline std::vector<Module> separate_attention(Presence bias = Presence::kNever,
                                              Arrangement rotated = Arrangement::kSame) {
  using enum Extent;
  return {{"attn_q", "self_attn.q_proj", kWidth, kQueries, bias, rotated},
          {"attn_k", "self_attn.k_proj", kWidth, kKeys, bias, rotated},
          {"attn_v", "self_attn.v_proj", kWidth, kKeys, bias},
          {"attn_output", "self_attn.o_proj", kQueries, kWidth, bias}};
}

inline std::vector<Module> gated_feed_forward(Presence bias = Presence::kNever) {
  using enum Extent;
  return {{"ffn_gate", "mlp.gate_proj", kWidth, kFfn, bias},
          {"ffn_up", "mlp.up_proj", kWidth, kFfn, bias},
          {"ffn_down", "mlp.down_proj", kFfn, kWidth, bias}};
}

// By the names that a family's files first had. Newer ones may fuse the experts.
inline std::vector<Module> routed_experts(std::string_view router = "mlp.gate",
                                          std::string_view gate = "mlp.experts.*.gate_proj",
                                          std::string_view up = "mlp.experts.*.up_proj",
                                          std::string_view down = "mlp.experts.*.down_proj") {
  using enum Extent;
  using enum Presence;
  using enum Arrangement;
  return {{"ffn_gate_inp", router, kWidth, kExperts, kNever, kSame, kRequired, "mlp.gate.weight"},
          {"ffn_gate_exps", gate, kWidth, kExpertFfn, kNever, kSeparateExperts, kRequired,
           "mlp.experts.gate_up_proj"},
          {"ffn_up_exps", up, kWidth, kExpertFfn, kNever, kSeparateExperts, kRequired,
           "mlp.experts.gate_up_proj"},
          {"ffn_down_exps", down, kExpertFfn, kWidth, kNever, kSeparateExperts, kRequired,
           "mlp.experts.down_proj"}};
}

inline bool has_experts(const ModelConfig& model, const LayerConfig& /*layer*/) {
  return model.experts > 0;
}
inline bool has_no_experts(const ModelConfig& model, const LayerConfig& /*layer*/) {
  return model.experts == 0;
}

inline std::vector<Setting> expert_settings(std::string_view used = "num_experts_per_tok") {
  return {{"num_experts", "expert_count", &ModelConfig::experts},
          {used, "expert_used_count", &ModelConfig::experts_used},
          {"moe_intermediate_size", "expert_feed_forward_length", &ModelConfig::expert_width}};
}

}  // namespace bitmill::architectures
