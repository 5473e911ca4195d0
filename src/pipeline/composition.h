#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "model/checkpoint.h"

namespace bitmill {

struct Share {
  Index tensors = 0;
  Index weights = 0;
  Index bytes = 0;

  void add(const TensorInfo& tensor) {
    ++tensors;
    weights += tensor.elements();
    bytes += tensor.file_bytes();
  }
  double bits_per_weight() const {
    return weights == 0 ? 0 : 8 * static_cast<double>(bytes) / static_cast<double>(weights);
  }
};

// Where a model's bytes go.
struct Composition {
  Share total;
  std::map<std::string, Share> by_type;
  std::map<std::string, Share> by_role;
  std::map<std::string, std::set<std::string_view>> types_by_role;

  void add(const TensorInfo& tensor) {
    const std::string role =
        role_of(tensor.name).role + (tensor.name.ends_with(".bias") ? " bias" : "");
    total.add(tensor);
    by_type[std::string(tensor.format->name)].add(tensor);
    by_role[role].add(tensor);
    types_by_role[role].insert(tensor.format->name);
  }
};

}  // namespace bitmill
