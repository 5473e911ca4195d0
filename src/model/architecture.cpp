#include "model/architecture.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/architectures/registry.h"

namespace bitmill {
namespace {

Index size_of(Extent extent, const ModelConfig& sizes) {
  switch (extent) {
    case Extent::kNone:
      break;
    case Extent::kWidth:
      return sizes.width;
    case Extent::kFfn:
      return sizes.ffn_width;
    case Extent::kQueries:
      return sizes.heads * sizes.head_size;
    case Extent::kKeys:
      return sizes.kv_heads * sizes.head_size;
    case Extent::kQueriesKeysValues:
      return (sizes.heads + 2 * sizes.kv_heads) * sizes.head_size;
    case Extent::kHead:
      return sizes.head_size;
    case Extent::kHalfHead:
      return sizes.head_size / 2;
    case Extent::kVocabulary:
      return sizes.vocabulary;
    case Extent::kContext:
      return sizes.context;
  }
  return 1;
}

void add_rules(std::span<const Module> modules, std::string_view prefix, std::string_view hf_prefix,
               const ModelConfig& sizes, std::vector<TensorRule>& rules) {
  for (const Module& module : modules) {
    const auto add = [&](std::string_view kind, std::vector<Index> shape, Presence presence,
                         Arrangement arrangement) {
      if (presence == Presence::kNever) return;
      rules.push_back(
          {fmt::format("{}{}.{}", prefix, module.role, kind),
           module.hf_name.empty() ? "" : fmt::format("{}{}.{}", hf_prefix, module.hf_name, kind),
           std::move(shape), presence == Presence::kRequired, arrangement});
    };
    std::vector<Index> shape = {size_of(module.cols, sizes)};
    if (module.rows != Extent::kNone) shape.push_back(size_of(module.rows, sizes));
    add("weight", shape, module.weight, module.arrangement);
    add("bias", {shape.back()}, module.bias,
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
  add_rules(architecture.before_layers, "", architecture.hf_prefix, sizes, rules);
  for (Index layer = 0; layer < sizes.layers; ++layer) {
    add_rules(architecture.each_layer, fmt::format("blk.{}.", layer),
              fmt::format("{}{}{}.", architecture.hf_prefix, architecture.hf_layer_prefix, layer),
              sizes, rules);
  }
  add_rules(architecture.after_layers, "", architecture.hf_prefix, sizes, rules);
  rules.push_back({std::string(kHeadTensor),
                   "lm_head.weight",
                   {sizes.width, sizes.vocabulary},
                   false,
                   Arrangement::kSame});
  return rules;
}

}  // namespace bitmill
