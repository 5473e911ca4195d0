#pragma once

#include "containers/packed/module.h"
#include "formats/trellis.h"

// Each of these takes a module's tensors and gives its matrix, with a row for each output.
namespace bitmill {

Tensor read_gptq(StoredModule& module, bool zero_points_are_one_less);
Tensor read_awq(StoredModule& module);
// Of compressed-tensors: packed into words, or a byte each.
Tensor read_packed_integers(StoredModule& module);
Tensor read_byte_integers(StoredModule& module);

// `weight` and `scales` are the endings of two of the names.
Tensor read_small_floats(StoredModule& module, std::string_view weight, std::string_view scales,
                         ScaleBlock block);
// FP8 values that have no scales, as F32.
Tensor widen_bytes(const SafeTensor& tensor);

// The result is padded to whole blocks.
Tensor read_exl3(StoredModule& module);
// The values of a tensor of a trellis format.
Tensor decode_trellis(const Tensor& coded);

}  // namespace bitmill
