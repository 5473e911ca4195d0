#include "pipeline/nesting.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"
#include "model/export.h"
#include "model/hf_order.h"
#include "model/model_keys.h"
#include "pipeline/folder_plan.h"

namespace bitmill {
namespace {

[[noreturn]] void refuse_second_rounding(const Checkpoint& model, std::string_view target,
                                         std::string_view fact) {
  fail("{}: {}, so {} would take another rounding; use quantize, best from the 16-bit original",
       model.origin, fact, target);
}

Tensor moved_to(const Format& format, const Tensor& tensor, const Checkpoint& model,
                std::string_view target) {
  if (!nests(*tensor.format, format, tensor.cols())) {
    refuse_second_rounding(model, target,
                           fmt::format("{} is {}", tensor.name, tensor.format->name));
  }
  Tensor moved = regridded(tensor, format);
  moved.inputs = {};
  return moved;
}

// The one that all of them nest in, if any of the scheme's is.
const Format& common_format(const Scheme& scheme, std::span<Tensor* const> matrices) {
  if (scheme.levels == Scheme::Levels::kNvfp4) return scaled_nvfp4_format();
  if (scheme.levels == Scheme::Levels::kMxfp4) return format_named("MXFP4");
  const int bits = matrices[0]->format->layout.levels.bits();
  Index reach = 0;
  bool has_zero_points = false;
  for (const Tensor* matrix : matrices) {
    if (matrix->format->reach != Format::kWholeRow)
      reach = std::gcd(reach, matrix->format->reach_in(matrix->cols()));
    has_zero_points = has_zero_points || matrix->format->layout.has_offset();
  }
  return integer_format(std::ranges::contains(scheme.bits, bits) ? bits : scheme.bits[0],
                        reach == 0 ? Format::kWholeRow : std::max(reach, kCodeBlock),
                        has_zero_points);
}

}  // namespace

Checkpoint nested_in(const Scheme& scheme, Checkpoint model) {
  if (can_run(model)) model = without_fusions(model);
  std::vector<Tensor*> matrices;
  for (const std::size_t i : folder_matrices(model)) {
    if (model.tensors[i].format->is_quantized()) matrices.push_back(&model.tensors[i]);
  }
  if (matrices.empty()) refuse_second_rounding(model, scheme.name(), "its weights are floats");
  const Format& format = common_format(scheme, matrices);
  // So that floats stay in the type that the embedding's own suggests.
  const Format& floats = folder_float_format(model);
  for (Tensor& tensor : model.tensors) {
    if (!std::ranges::contains(matrices, &tensor)) {
      if (!tensor.format->is_float()) tensor = in_floats(tensor, floats);
      continue;
    }
    tensor = moved_to(format, tensor, model, scheme.name());
    if (scheme.container == Container::kAwq && tensor.column_order &&
        has_scattered_groups(HfOrder(model, tensor.name).apply(tensor))) {
      refuse_second_rounding(model, scheme.name(),
                             "its groups follow the order of the activations");
    }
  }
  return model;
}

Checkpoint nested_in(const Format& format, Checkpoint model) {
  if (std::ranges::none_of(model.tensors, &Format::is_quantized,
                           [](const Tensor& tensor) { return *tensor.format; })) {
    refuse_second_rounding(model, format.name, "its weights are floats");
  }
  for (Tensor& tensor : model.tensors) {
    if (!tensor.format->is_quantized()) {
      if (!is_quantizable(tensor)) tensor = decoded(tensor);
    } else if (tensor.column_order) {
      refuse_second_rounding(model, format.name, "its groups are not those of adjacent inputs");
    } else {
      tensor = moved_to(format, tensor, model, format.name);
    }
  }
  model.metadata = with_file_type(std::move(model.metadata), find_preset(format.name).file_type);
  return model;
}

}  // namespace bitmill
