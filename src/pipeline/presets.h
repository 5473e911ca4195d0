#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint.h"

namespace bitmill {

// Where a tensor stands, as far as llama.cpp's rules care.
struct TensorPlace {
  Index layer;
  Index layers;
  Index heads_per_kv_head;
  Index experts;
  bool has_importance;
  bool is_falcon;
};

// In a Promotion, stands for every tensor that is a stack of experts.
inline constexpr std::string_view kExperts = "experts";

// Tensors of `role` get `type` where `applies`. The first rule that does wins.
struct Promotion {
  std::string_view role;
  std::string_view type;
  bool (*applies)(const TensorPlace&) = nullptr;
};

// One of llama-quantize's named mixes of types.
struct Preset {
  std::string_view name;
  std::uint32_t file_type;  // The value of `general.file_type`.
  std::string_view base_type;
  std::vector<Promotion> promotions{};
  std::string_view head_type = "Q6_K";
  std::string_view embedding_type{};  // If it is not tied to the head, and not the base type.
};

std::span<const Preset> all_presets();
// In any letter case. An Error lists the presets, or `known` if that is not empty.
const Preset& find_preset(std::string_view name, std::vector<std::string> known = {});

// The format that llama-quantize gives each tensor, or null for one that it leaves alone.
std::vector<const Format*> stock_mix(const Preset& preset, const Checkpoint& checkpoint,
                                     bool has_importance);

// `format`, or what takes its place in rows that its blocks do not divide.
const Format& fitting_format(const Format& format, Index row_length);

}  // namespace bitmill
