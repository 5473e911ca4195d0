#include "containers/packed/module.h"

#include <fmt/ranges.h>

#include "base/error.h"

namespace bitmill {

const SafeTensor* StoredModule::find(std::string_view ending) const {
  const auto found = all_.find(stem_ + std::string(ending));
  return found == all_.end() ? nullptr : &found->second;
}

std::optional<SafeTensor> StoredModule::take_if_present(std::string_view ending) {
  auto node = all_.extract(stem_ + std::string(ending));
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

SafeTensor StoredModule::take(std::string_view ending, std::string_view dtype, Index dimensions) {
  std::optional<SafeTensor> tensor = take_if_present(ending);
  if (!tensor) fail("tensor {:.200}{} is missing", stem_, ending);
  if (dtype.empty() ? tensor->format == nullptr : tensor->dtype != dtype) {
    fail("{} cannot have the type {:.20}", tensor->source->origin(), tensor->dtype);
  }
  if (dimensions >= 0 && std::ssize(tensor->shape) != dimensions) {
    fail_with_shape(*tensor, fmt::format("should have {} dimensions", dimensions));
  }
  if (tensor->format == nullptr) tensor->format = raw_format(dtype);
  return std::move(*tensor);
}

std::optional<float> StoredModule::take_number(std::string_view ending) {
  if (find(ending) == nullptr) return std::nullopt;
  const SafeTensor tensor = take(ending, "", -1);
  if (tensor.elements() != 1) fail_with_shape(tensor, "should be one number");
  const float value = tensor.to_floats()[0];
  if (value <= 0) fail("{} is {}, and must be positive", tensor.source->origin(), value);
  return value;
}

void fail_with_shape(const Tensor& tensor, std::string_view complaint) {
  fail("{} has the shape {}, which {}", tensor.source->origin(),
       std::vector(tensor.shape.rbegin(), tensor.shape.rend()), complaint);
}

}  // namespace bitmill
