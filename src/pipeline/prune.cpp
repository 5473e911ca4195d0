#include "pipeline/prune.h"

#include "base/error.h"

namespace bitmill {
namespace {

template <class T>
void prune_value(T& /*scalar*/, Index /*layers*/, const std::set<Index>& /*pruned*/) {}

template <class T>
void prune_value(std::vector<T>& values, Index layers, const std::set<Index>& pruned) {
  if (std::ssize(values) != layers) return;
  for (auto layer = pruned.rbegin(); layer != pruned.rend(); ++layer) {
    values.erase(values.begin() + *layer);
  }
}

}  // namespace

std::optional<std::string> name_after_pruning(const std::string& name,
                                              const std::set<Index>& pruned) {
  const Index layer = role_of(name).layer;
  if (pruned.contains(layer)) return std::nullopt;
  const Index before = std::distance(pruned.begin(), pruned.lower_bound(layer));
  if (before == 0) return name;
  return fmt::format("blk.{}{}", layer - before, name.substr(name.find('.', name.find('.') + 1)));
}

void prune_layers(Checkpoint& model, const std::set<Index>& pruned) {
  if (pruned.empty()) return;
  const std::string prefix = model.metadata.text("general.architecture").value_or("") + ".";
  const Index layers = model.metadata.integer(prefix + "block_count").value_or(0);
  if (*pruned.begin() < 0 || *pruned.rbegin() >= layers || std::ssize(pruned) == layers) {
    fail("{}: --prune-layers must name some, but not all, of its {} layers, counting from 0",
         model.origin, layers);
  }
  Metadata metadata;
  for (auto [key, value] : model.metadata.entries()) {
    // This one has four values whatever the number of layers.
    if (key.starts_with(prefix) && !key.ends_with("rope.dimension_sections")) {
      std::visit([&](auto& held) { prune_value(held, layers, pruned); }, value);
    }
    metadata.set(key, std::move(value));
  }
  metadata.set(prefix + "block_count", static_cast<std::uint32_t>(layers - std::ssize(pruned)));
  model.metadata = std::move(metadata);

  std::vector<Tensor> kept;
  for (Tensor& tensor : model.tensors) {
    if (auto name = name_after_pruning(tensor.name, pruned)) {
      kept.emplace_back(std::move(tensor)).name = *std::move(name);
    }
  }
  model.tensors = std::move(kept);
}

}  // namespace bitmill
