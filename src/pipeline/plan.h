#pragma once

#include <span>
#include <string>
#include <vector>

#include "pipeline/presets.h"

namespace bitmill {

// Everything about an output file but its values. Tensors are in the source's order.
struct Plan {
  const Preset* preset;
  Metadata metadata;
  std::vector<TensorInfo> tensors;
};

// `tensor_types` are PATTERN=TYPE, the pattern a regular expression that is sought in each tensor's
// name; the first that matches beats the preset.
Plan make_plan(const Checkpoint& source, const Preset& preset,
               std::span<const std::string> tensor_types, bool has_importance);

struct Share {
  Index tensors = 0;
  Index weights = 0;
  Index bytes = 0;

  void add(const TensorInfo& tensor) {
    ++tensors;
    weights += tensor.elements();
    bytes += tensor.bytes();
  }
  double bits_per_weight() const {
    return weights == 0 ? 0 : 8 * static_cast<double>(bytes) / static_cast<double>(weights);
  }
};

}  // namespace bitmill
