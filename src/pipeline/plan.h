#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/presets.h"

namespace bitmill {

// Departures from a preset's mix, the strongest first.
struct MixOptions {
  bool leave_output = false;  // `output.weight` keeps its type.
  const Format* embedding_type = nullptr;
  // For `output.weight`; for a tied embedding too, but then as the weakest.
  const Format* output_type = nullptr;
  // Each PATTERN=TYPE, the pattern a regular expression that is sought in each tensor's name. The
  // first that matches counts.
  std::vector<std::string> tensor_types{};
  bool pure = false;                              // Every tensor gets the preset's base type.
  std::map<std::string, const Format*> recipe{};  // By tensor.
  bool stock = false;  // The other tensors have llama.cpp's types, even where ours could be chosen.
};

// Everything about an output file but its values. Tensors are in the source's order.
struct Plan {
  const Preset* preset;
  Metadata metadata;
  std::vector<TensorInfo> tensors;
  // The share of the weights whose rows the base type's blocks do not divide, and that have
  // smaller blocks or none in its place.
  double narrow_share = 0;
  std::vector<std::string> unmatched_rules{};  // Of MixOptions::tensor_types.
  std::vector<std::size_t> open{};  // The tensors whose types nothing but the preset has settled.
};

// A preset, or COPY, which keeps every tensor as it is. In any letter case.
const Preset& find_target(std::string_view name, std::vector<std::string> known = {});

// In any letter case. An Error lists the types.
const Format& format_named(std::string_view name);

// Fails on a rule that is malformed, which needs no model to find out.
void check_mix(const MixOptions& mix);

Plan make_plan(const Checkpoint& source, const Preset& preset, const MixOptions& mix,
               bool has_importance);

// Whether a tensor is to have a block format that it is not in already.
inline bool is_rounded(const TensorInfo& source, const TensorInfo& target) {
  return !target.format->is_float() && target.format != source.format;
}

}  // namespace bitmill
