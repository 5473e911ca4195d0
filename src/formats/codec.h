#pragma once

#include "formats/format.h"

namespace bitmill {

// The vector code behind the functions of the same names in format.h.
struct CodecKernels {
  void (*dequantize)(const Format&, const std::byte*, std::span<float>);
  void (*store_floats)(const Format&, std::span<const float>, std::byte*);
  Index (*find_beyond)(std::span<const float>, float);
};

struct ExtremesKernels {
  float (*round_by_extremes)(const Format&, std::span<const float>, std::byte*);
};

}  // namespace bitmill
