#pragma once

#include <array>

#include "formats/format.h"

namespace bitmill {

// GGUF's types for tables that are not weights, such as one that routes tokens to experts. Their
// bytes are carried from file to file and never decoded, so they are not among `all_formats`.
inline constexpr std::array kOpaqueFormats{
    Format{"I8", 24, Storage::kBlocks, 1, 1}, Format{"I16", 25, Storage::kBlocks, 1, 2},
    Format{"I32", 26, Storage::kBlocks, 1, 4}, Format{"I64", 27, Storage::kBlocks, 1, 8},
    Format{"F64", 28, Storage::kBlocks, 1, 8}};

inline bool is_opaque(const Format& format) {
  return !format.is_float() && format.unpack == nullptr && !format.is_trellis();
}

}  // namespace bitmill
