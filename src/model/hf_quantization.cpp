#include "model/hf_quantization.h"

#include <algorithm>
#include <set>

#include "formats/folder_formats.h"
#include "model/hf_settings.h"
#include "model/layer.h"
#include "text/regex.h"

namespace bitmill {
namespace {

using Levels = InputRounding::Levels;
using InputScale = InputRounding::Scale;

bool is_one_of(const Json& value, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return value == name; });
}

ScaleBlock read_scale_block(const Json& scheme) {
  const Json* block = &setting(scheme, "weight_block_size");
  for (const Json& group : setting(scheme, "config_groups")) {
    if (block->is_null()) block = &setting(setting(group, "weights"), "block_structure");
  }
  if (block->is_null()) return {};
  const Json sides = {{"block rows", block->at(0)}, {"block columns", block->at(1)}};
  return {count(sides, "block rows"), count(sides, "block columns")};
}

InputRounding read_input_arguments(const Json& arguments) {
  if (arguments.is_null()) return {};
  const bool has_floats = setting(arguments, "type") == "float";
  const Index bits = count_or(arguments, "num_bits", 8);
  if (bits < 2 || bits > 8 || (has_floats && bits != 4 && bits != 8)) {
    fail("activations of {} bits are not supported", bits);
  }
  const Json& group = setting(arguments, "group_size");
  InputRounding inputs{has_floats ? Levels::kFloats : Levels::kIntegers, static_cast<int>(bits),
                       group == -1 ? 0 : count_or(arguments, "group_size", 0)};
  if (setting(arguments, "strategy") == "tensor_group") {
    inputs.scale = InputScale::kFloat8;
  } else if (setting(arguments, "dynamic") != true) {
    // Without its zero point, a fixed scale would clip half the range.
    if (setting(arguments, "symmetric") == false) return {};
    inputs.scale = InputScale::kFixed;
  } else if (has_floats && inputs.group == 32) {
    inputs.scale = InputScale::kPowerOfTwo;
  } else if (setting(arguments, "symmetric") == false) {
    inputs.scale = InputScale::kRange;
  }
  return inputs;
}

// A module's own name counts before a pattern, and that before its class.
struct InputRules {
  std::map<std::string, InputRounding> by_name;
  std::vector<std::pair<Regex, InputRounding>> by_pattern;

  explicit InputRules(const Json& groups) {
    for (const Json& group : groups) {
      const InputRounding inputs = read_input_arguments(setting(group, "input_activations"));
      for (const Json& entry : setting(group, "targets")) {
        const auto target = entry.get<std::string>();
        if (target.starts_with("re:")) {
          by_pattern.emplace_back(Regex("^(?:" + target.substr(3) + ")"), inputs);
        } else {
          by_name.emplace(target, inputs);
        }
      }
    }
  }

  InputRounding operator()(const std::string& module) const {
    if (by_name.contains(module)) return by_name.at(module);
    for (const auto& [pattern, inputs] : by_pattern) {
      if (pattern.search(module)) return inputs;
    }
    return by_name.contains("Linear") ? by_name.at("Linear") : InputRounding();
  }
};

Json describe_arguments(bool has_floats, int bits, Index group, const char* whole) {
  const bool is_nvfp4 = has_floats && group == 16;
  Json arguments = {{"type", has_floats ? "float" : "int"},
                    {"num_bits", bits},
                    {"symmetric", true},
                    {"dynamic", false},
                    {"strategy", is_nvfp4    ? "tensor_group"
                                 : group > 0 ? "group"
                                             : whole}};
  if (group > 0) arguments["group_size"] = group;
  if (has_floats && bits == 4)
    arguments["scale_dtype"] = is_nvfp4 ? "torch.float8_e4m3fn" : "torch.uint8";
  return arguments;
}

Json describe_compressed(const Tensor& any, const Json& left_out, bool scatters) {
  const Layout& layout = any.format->layout;
  const bool has_floats = layout.scaling != Scaling::kPlain;
  const char* format = is_stored_in_bytes(any) ? "int-quantized" : "pack-quantized";
  if (layout.scaling == Scaling::kFloat8Levels) format = "float-quantized";
  if (layout.scaling == Scaling::kFloat8Groups) format = "nvfp4-pack-quantized";
  if (layout.scaling == Scaling::kPowerOfTwo) format = "mxfp4-pack-quantized";
  Json weights =
      describe_arguments(has_floats, layout.levels.bits(),
                         layout.has_table() ? layout.group : any.format->reach, "channel");
  weights["symmetric"] = !layout.has_offset();
  if (scatters) weights["actorder"] = "group";
  Json group = {{"targets", Json::array({"Linear"})}, {"weights", weights}, {"format", format}};
  if (const InputRounding& inputs = any.inputs; inputs.present()) {
    Json& arguments = group["input_activations"];
    arguments =
        describe_arguments(inputs.levels == Levels::kFloats, inputs.bits, inputs.group, "token");
    arguments["dynamic"] = inputs.needs_factor() ? Json("local") : Json(true);
  }
  return {{"quant_method", "compressed-tensors"},
          {"format", format},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", group}}},
          {"ignore", left_out}};
}

// What follows the layer's number; empty outside the layers.
std::string name_in_layer(const std::string& module) {
  const std::size_t number = module.find_first_of("0123456789");
  return number == std::string::npos ? "" : module.substr(module.find('.', number) + 1);
}

// transformers takes a list for all layers, and the other loaders patterns.
void describe_gptq_exceptions(std::span<const Tensor* const> matrices, const Json& left_out,
                              Json& scheme) {
  for (const Json& module : left_out) {
    if (module != "lm_head")
      scheme["dynamic"][fmt::format("-:{}$", module.get<std::string>())] = Json::object();
  }
  if (!scheme.contains("dynamic")) return;
  std::set<std::string> names;
  for (const Tensor* matrix : matrices) names.insert(name_in_layer(stem_of(matrix->name)));
  scheme["modules_in_block_to_quantize"] = Json::array({names});
}

Json describe_trellis(std::span<const Tensor* const> matrices) {
  double bits = 0;
  double weights = 0;
  int head_bits = 16;
  for (const Tensor* matrix : matrices) {
    if (matrix->name.starts_with("lm_head")) {
      head_bits = matrix->format->trellis_bits;
      continue;
    }
    weights += static_cast<double>(matrix->elements());
    bits += static_cast<double>(matrix->elements() * matrix->format->trellis_bits);
  }
  return {{"quant_method", "exl3"},
          {"version", "1.7.4"},
          {"bits", std::round(100 * bits / weights) / 100},
          {"head_bits", head_bits},
          {"codebook", "mul1"}};
}

}  // namespace

Packing read_quantization(const Json& scheme) {
  if (scheme.is_null()) return {};
  const Json& method = setting(scheme, "quant_method");
  const Json& layout =
      setting(scheme, scheme.contains("checkpoint_format") ? "checkpoint_format" : "format");
  const auto refuse = [](std::string_view key, const Json& value) {
    fail(
        "the model is quantized in a way that cannot be read ({} is {:.100}); use its 16-bit "
        "original",
        key, value.dump());
  };
  if (method == "gptq") {
    if (!layout.is_null() && !is_one_of(layout, {"gptq", "gptq_v2"})) refuse("its format", layout);
    return {.container = Container::kGptq, .zero_points_are_one_less = layout != "gptq_v2"};
  }
  if (method == "awq") {
    const Json& version = scheme.contains("version") ? scheme["version"] : layout;
    if (!version.is_null() && !is_one_of(version, {"gemm", "GEMM"})) refuse("version", version);
    if (count_or(scheme, "bits", 4) != 4) refuse("bits", scheme["bits"]);
    return {Container::kAwq};
  }
  if (method == "exl3") return {Container::kExl3};
  Packing packing{.block = read_scale_block(scheme)};
  if (method == "compressed-tensors") {
    // A transform that is not folded into the weights would be left out without a trace.
    for (const Json& group : setting(setting(scheme, "transform_config"), "config_groups")) {
      for (const Json& use : setting(group, "apply")) {
        const Json& location = setting(use, "location");
        if (!is_one_of(location, {"weight_input", "weight_output"}))
          refuse("a transform's location", location);
      }
    }
    packing.inputs_of = InputRules(setting(scheme, "config_groups"));
  } else if (method == "fp8") {
    const InputScale scale =
        setting(scheme, "activation_scheme") == "static" ? InputScale::kFixed : InputScale::kPeak;
    packing.inputs_of = [inputs = InputRounding{Levels::kFloats, 8, packing.block.cols, scale}](
                            const std::string&) { return inputs; };
  } else if (!is_one_of(method, {"fbgemm_fp8", "mxfp8", "mxfp4", "modelopt"})) {
    refuse("quant_method",
           method.is_null() && scheme.contains("load_in_4bit") ? "bitsandbytes" : method);
  }
  return packing;
}

Json describe_quantization(std::span<const Tensor> tensors, const PackingStyle& style) {
  std::vector<const Tensor*> matrices;
  Json left_out = Json::array({"lm_head"});
  for (const Tensor& tensor : tensors) {
    if (!tensor.format->is_float()) {
      matrices.push_back(&tensor);
    } else if (tensor.shape.size() == 2 && !name_in_layer(tensor.name).empty()) {
      left_out.push_back(stem_of(tensor.name));
    }
  }
  if (style.container == Container::kExl3) return describe_trellis(matrices);
  const bool scatters = std::ranges::any_of(
      matrices, [](const Tensor* matrix) { return has_scattered_groups(*matrix); });
  if (style.container == Container::kCompressedTensors)
    return describe_compressed(*matrices[0], left_out, scatters);
  const Format& format = *matrices[0]->format;
  Json scheme = {{"bits", format.layout.levels.bits()}, {"group_size", format.reach}};
  if (style.container == Container::kAwq) {
    scheme.update({{"quant_method", "awq"},
                   {"version", "gemm"},
                   {"zero_point", true},
                   {"modules_to_not_convert", left_out}});
    return scheme;
  }
  // With static groups, the order of rounding leaves no trace, and a runtime has nothing to undo.
  scheme.update({{"quant_method", "gptq"},
                 {"sym", !format.layout.has_offset()},
                 {"desc_act", scatters},
                 {"static_groups", !scatters},
                 {"lm_head", false},
                 {"checkpoint_format", suits_first_gptq(format) ? "gptq" : "gptq_v2"}});
  describe_gptq_exceptions(matrices, left_out, scheme);
  return scheme;
}

}  // namespace bitmill
