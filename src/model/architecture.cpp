#include "model/architecture.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/architectures/registry.h"

namespace bitmill {
namespace {

Index size_of(Extent extent, const ModelConfig& sizes, const LayerConfig& layer) {
  using enum Extent;
  switch (extent) {
    case kNone:
      break;
    case kWidth:
      return sizes.width;
    case kFfn:
      return layer.ffn_width;
    case kTwiceFfn:
      return 2 * layer.ffn_width;
    case kQueries:
      return sizes.heads * layer.head_size;
    case kTwiceQueries:
      return 2 * sizes.heads * layer.head_size;
    case kKeys:
      return layer.kv_heads * layer.head_size;
    case kQueriesKeysValues:
      return (sizes.heads + 2 * layer.kv_heads) * layer.head_size;
    case kHead:
      return layer.head_size;
    case kRotatedPairs:
      return sizes.rotated_size() / 2;
    case kVocabulary:
      return sizes.vocabulary;
    case kContext:
      return sizes.context;
    case kExperts:
      return sizes.experts;
    case kExpertFfn:
      return sizes.expert_ffn_width();
    case kTwiceExpertFfn:
      return 2 * sizes.expert_ffn_width();
    case kSharedFfn:
      return sizes.shared_expert_width;
    case kLayerInput:
      return sizes.layer_input_width;
    case kAllLayerInputs:
      return sizes.layers * sizes.layer_input_width;
    case kDeltaHeads:
      return sizes.delta_value_heads;
    case kDeltaHead:
      return sizes.delta_head_size;
    case kDeltaValues:
      return sizes.delta_value_heads * sizes.delta_head_size;
    case kDeltaChannels:
      return (2 * sizes.delta_key_heads + sizes.delta_value_heads) * sizes.delta_head_size;
    case kConvolution:
      return sizes.convolution_length;
  }
  return 1;
}

// Where some modules are: in a layer, or outside them all.
struct Place {
  std::string prefix;
  std::string hf_prefix;
  LayerConfig layer;
};

void add_rules(std::span<const Module> modules, const Place& place, const ModelConfig& sizes,
               std::vector<TensorRule>& rules) {
  const auto in_hf = [&](std::string_view name, std::string_view ending) {
    return name.empty() ? "" : fmt::format("{}{}{}", place.hf_prefix, name, ending);
  };
  for (const Module& module : modules) {
    const auto add = [&](std::string_view ending, std::vector<Index> shape, Presence presence,
                         Arrangement arrangement) {
      if (presence == Presence::kNever || std::ranges::contains(shape, 0)) return;
      rules.push_back({fmt::format("{}{}{}", place.prefix, module.role, ending),
                       in_hf(module.hf_name, ending), std::move(shape),
                       presence == Presence::kRequired, arrangement,
                       in_hf(module.hf_newer_name, "")});
    };
    std::vector<Index> shape = {size_of(module.cols, sizes, place.layer)};
    if (module.rows != Extent::kNone) shape.push_back(size_of(module.rows, sizes, place.layer));
    if (module.arrangement == Arrangement::kFusedExperts ||
        module.arrangement == Arrangement::kSeparateExperts) {
      shape.push_back(sizes.experts);
    }
    add(module.is_named_in_full ? "" : ".weight", shape, module.weight, module.arrangement);
    add(".bias", {shape.back()}, module.bias,
        module.arrangement == Arrangement::kTranspose ? Arrangement::kSame : module.arrangement);
  }
}

}  // namespace

std::span<const Architecture> all_architectures() {
  static const std::vector<Architecture> all = architectures::registry();
  return all;
}

const Architecture* find_architecture(std::string_view name) {
  const auto all = all_architectures();
  const auto found = std::ranges::find(all, name, &Architecture::name);
  return found == all.end() ? nullptr : &*found;
}

std::vector<TensorRule> tensor_rules(const Architecture& architecture, const ModelConfig& sizes) {
  std::vector<TensorRule> rules;
  const Place outside{"", std::string(architecture.hf_prefix), {}};
  add_rules(architecture.before_layers, outside, sizes, rules);
  for (Index layer = 0; layer < sizes.layers; ++layer) {
    const Place place{
        fmt::format("blk.{}.", layer),
        fmt::format("{}{}{}.", architecture.hf_prefix, architecture.hf_layer_prefix, layer),
        sizes.layer(layer)};
    add_rules(architecture.each_layer, place, sizes, rules);
    for (const SomeLayers& some : architecture.some_layers) {
      if (some.have_them(sizes, place.layer)) add_rules(some.modules, place, sizes, rules);
    }
  }
  add_rules(architecture.after_layers, outside, sizes, rules);
  rules.push_back({std::string(kHeadTensor),
                   "lm_head.weight",
                   {sizes.width, sizes.vocabulary},
                   false,
                   Arrangement::kSame});
  return rules;
}

}  // namespace bitmill
