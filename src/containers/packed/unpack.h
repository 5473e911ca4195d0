#pragma once

#include <vector>

#include "containers/packed/module.h"

namespace bitmill {

// Makes each quantized module's tensors into one view, under the name that its floats would have,
// and passes all else on. FP8 and EXL3 become F32; the others keep their levels and scales.
std::vector<SafeTensor> unpack_modules(const std::vector<SafeTensor>& stored,
                                       const Packing& packing);

}  // namespace bitmill
