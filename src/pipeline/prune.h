#pragma once

#include <optional>
#include <set>
#include <string>

#include "model/checkpoint.h"

namespace bitmill {

// What a tensor is called once the layers after the pruned ones have moved up; nothing if it goes.
std::optional<std::string> name_after_pruning(const std::string& name,
                                              const std::set<Index>& pruned);

// Takes whole layers out, from the tensors and from the keys that have a value for each layer.
void prune_layers(Checkpoint& model, const std::set<Index>& pruned);

}  // namespace bitmill
