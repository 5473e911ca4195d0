#include "containers/packed/unpack.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "containers/packed/readers.h"

namespace bitmill {
namespace {

constexpr std::array<std::string_view, 11> kActivationScales{
    ".input_scale",  ".input_scale_ub",  ".input_zero_point", ".input_global_scale",
    ".output_scale", "activation_scale", ".q_scale",          ".k_scale",
    ".v_scale",      ".kv_scale",        ".prob_scale"};

// What follows a weight's own name in the names of its small floats and of their scales. In spite
// of its name, "_scale_inv" multiplies too.
struct ScaleNaming {
  std::string_view weight;
  std::string_view scales;
};
constexpr std::array<ScaleNaming, 4> kScaleNamings{
    {{"", "_scale_inv"}, {"", "_scale"}, {"_packed", "_scale"}, {"_blocks", "_scales"}}};

// Nothing unless `tensor` holds a matrix's codes.
std::optional<Tensor> unpack_module(const SafeTensor& tensor, StoredTensors& all,
                                    const Packing& packing) {
  const std::string& name = tensor.name;
  for (const auto& [weight, scales] : kScaleNamings) {
    if (!tensor.has_byte_values() || tensor.shape.size() < 2 || !name.ends_with(weight)) continue;
    StoredModule floats(all, name.substr(0, name.size() - weight.size()));
    if (floats.find(scales) == nullptr) continue;
    Tensor matrix = read_small_floats(floats, weight, scales, packing.block);
    matrix.name = floats.stem();
    return matrix;
  }
  StoredModule module(all, name.substr(0, name.rfind('.')));
  Tensor matrix;
  if (name.ends_with(".qweight")) {
    matrix = packing.container == Container::kAwq
                 ? read_awq(module)
                 : read_gptq(module, packing.zero_points_are_one_less);
  } else if (name.ends_with(".trellis")) {
    matrix = read_exl3(module);
  } else if (name.ends_with(".weight_packed") && tensor.dtype == "I32") {
    matrix = read_packed_integers(module);
  } else if (name.ends_with(".weight") && tensor.dtype == "I8" &&
             module.find(".weight_scale") != nullptr) {
    matrix = read_byte_integers(module);
  } else {
    return std::nullopt;
  }
  matrix.name = module.stem() + ".weight";
  return matrix;
}

InputRounding inputs_of(const std::string& weight_name, StoredTensors& all,
                        const Packing& packing) {
  StoredModule module(all, weight_name.substr(0, weight_name.rfind('.')));
  InputRounding inputs = packing.inputs_of ? packing.inputs_of(module.stem()) : InputRounding();
  if (!inputs.needs_factor()) return inputs;
  const std::optional<float> factor = module.take_number(
      inputs.scale == InputRounding::Scale::kFixed ? ".input_scale" : ".input_global_scale");
  inputs.factor = factor.value_or(1);
  return factor ? inputs : InputRounding();
}

}  // namespace

std::vector<SafeTensor> unpack_modules(const std::vector<SafeTensor>& stored,
                                       const Packing& packing) {
  StoredTensors rest;
  for (const SafeTensor& tensor : stored) {
    if (tensor.source) rest.emplace(tensor.name, tensor);
  }
  std::vector<SafeTensor> result;
  for (const SafeTensor& tensor : stored) {
    if (!rest.contains(tensor.name)) continue;
    if (std::optional<Tensor> matrix = unpack_module(tensor, rest, packing)) {
      matrix->inputs = inputs_of(matrix->name, rest, packing);
      result.push_back({std::move(*matrix), tensor.dtype});
    }
  }
  const bool has_scales = !result.empty();
  for (auto& [name, tensor] : rest) {
    const auto ends_name = [&tensor = tensor](std::string_view ending) {
      return tensor.name.ends_with(ending);
    };
    if (std::ranges::any_of(kActivationScales, ends_name)) continue;
    // Among weights that have scales, one without has lost them. Alone, it was only cast.
    if (tensor.dtype == "F8_E4M3" || tensor.dtype == "F8_E5M2") {
      if (has_scales) fail("{} is FP8, and its scales are missing", tensor.source->origin());
      tensor = {widen_bytes(tensor), "F32"};
    }
    result.push_back(std::move(tensor));
  }
  return result;
}

}  // namespace bitmill
