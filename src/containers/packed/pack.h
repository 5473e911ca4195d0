#pragma once

#include <vector>

#include "containers/packed/module.h"

namespace bitmill {

struct PackingStyle {
  Container container;
  const Format* scale_format;  // Of integers' scales.
};

// The tensors that stand for a matrix of folder_formats.h, or of MXFP4, as views. Its name ends in
// ".weight".
std::vector<Tensor> packed_parts(const Tensor& matrix, const PackingStyle& style);

// Whether GPTQ's first version, which more loaders know, serves. It stores zero points less one, so
// the lowest would wrap round, and GPTQModel refuses it with any.
inline bool suits_first_gptq(const Format& format) { return !format.layout.has_offset(); }
// Whether the inputs that share a scale are not adjacent.
bool has_scattered_groups(const Tensor& matrix);
// Whether compressed-tensors keeps each of its values in a byte.
bool is_stored_in_bytes(const TensorInfo& matrix);

}  // namespace bitmill
