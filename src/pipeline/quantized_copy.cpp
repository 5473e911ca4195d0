#include "pipeline/quantized_copy.h"

#include "kernels/device.h"
#include "methods/rounding.h"
#include "pipeline/presets.h"
#include "pipeline/row_batches.h"

namespace bitmill {
namespace {

Weights load_quantized(const Tensor& tensor, const Format& format) {
  if (!tensor.format->is_float() || !format.fits(tensor.cols()) || format.is_float())
    return load_as_stored(tensor);
  static_assert(kSlabRows % Weights::kRowStep == 0);
  Weights weights(format, tensor.rows(), tensor.cols());
  const auto grid = make_grid(format);
  const NearestRounding rounding;
  each_batch(tensor, 0, tensor.rows(), kSlabRows, std::numeric_limits<float>::max(),
             [&](Index first, ConstMatrixView values) {
               thread_local Buffer<std::byte> bytes;
               const Index row_bytes = format.bytes_for(values.cols);
               bytes.at_least(values.rows * row_bytes);
               if (&format == &draft_format()) {
                 for (Index row = 0; row < values.rows; ++row)
                   round_by_extremes(format, values.row(row), &bytes[row * row_bytes]);
               } else {
                 rounding.quantize(*grid, values, bytes.data());
               }
               weights.fill(first, values.rows, bytes.data());
             });
  return weights;
}

}  // namespace

Weights load_draft(const Tensor& tensor) {
  if (product_accelerator() != nullptr) return load_as_stored(tensor);
  return load_quantized(tensor,
                        draft_format().fits(tensor.cols()) ? draft_format() : *find_format("Q8_0"));
}

Weights load_compact(const Tensor& tensor) {
  const Format& wanted = *find_format(role_of(tensor.name).layer < 0 ? "Q6_K" : "Q4_K");
  return load_quantized(tensor, fitting_format(wanted, tensor.cols()));
}

}  // namespace bitmill
