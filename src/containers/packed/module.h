#pragma once

#include <functional>
#include <map>
#include <string>

#include "containers/safetensors.h"

// Checkpoints that keep a matrix's codes, scales and zero points in separate tensors.
namespace bitmill {

enum class Container { kCompressedTensors, kGptq, kAwq, kExl3 };

// The rows and columns that share a scale, where config.json gives them; else zero.
struct ScaleBlock {
  Index rows = 0;
  Index cols = 0;
};

// What only config.json can tell of them.
struct Packing {
  Container container = Container::kCompressedTensors;
  ScaleBlock block{};
  bool zero_points_are_one_less = false;  // As in GPTQ's first version.
  // By a module's name. Factors come from its tensors.
  std::function<InputRounding(const std::string&)> inputs_of{};
};

using StoredTensors = std::map<std::string, SafeTensor>;

// The stored tensors whose names start alike. Each is removed from the rest as it is taken.
class StoredModule {
 public:
  StoredModule(StoredTensors& all, std::string stem) : all_(all), stem_(std::move(stem)) {}

  const std::string& stem() const { return stem_; }
  const SafeTensor* find(std::string_view ending) const;
  std::optional<SafeTensor> take_if_present(std::string_view ending);
  // An empty `dtype` stands for any float. `dimensions` may be negative, for any number.
  SafeTensor take(std::string_view ending, std::string_view dtype, Index dimensions = 2);
  // The one value of a tensor, which must be positive.
  std::optional<float> take_number(std::string_view ending);

 private:
  StoredTensors& all_;
  std::string stem_;
};

[[noreturn]] void fail_with_shape(const Tensor& tensor, std::string_view complaint);

}  // namespace bitmill
