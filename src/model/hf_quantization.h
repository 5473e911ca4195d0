#pragma once

#include <span>

#include "containers/json_file.h"
#include "containers/packed/pack.h"

// The `quantization_config` of a config.json.
namespace bitmill {

// Refuses a scheme that would be read wrongly. It may be null, for floats.
Packing read_quantization(const Json& scheme);

// The tensors have Hugging Face's names, and are not packed yet. Unless they are of a trellis, all
// that are quantized have one format.
Json describe_quantization(std::span<const Tensor> tensors, const PackingStyle& style);

}  // namespace bitmill
