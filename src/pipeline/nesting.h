#pragma once

#include "pipeline/scheme.h"

// A quantized model in another format, with the same levels and scales. Each of these fails,
// pointing to `quantize`, if a matrix would need a second rounding.
namespace bitmill {

Checkpoint nested_in(const Scheme& scheme, Checkpoint model);
// For a GGUF file.
Checkpoint nested_in(const Format& format, Checkpoint model);

}  // namespace bitmill
