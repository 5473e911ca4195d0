#pragma once

#include <vector>

#include "containers/safetensors.h"

// Checkpoints whose weights are 8-bit or 4-bit floats, with scales in tensors beside them.
namespace bitmill {

// The rows and columns that share a scale, where config.json gives them; else zero.
struct ScaleBlock {
  Index rows = 0;
  Index cols = 0;
};

// Each FP8 or MXFP4 weight becomes an F32 view with its scales applied. The scales are dropped, as
// are those for activations, and all else is passed on.
std::vector<SafeTensor> decode_small_floats(std::vector<SafeTensor> stored, ScaleBlock block);

}  // namespace bitmill
