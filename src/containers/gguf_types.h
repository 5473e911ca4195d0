#pragma once

#include <cstdint>
#include <variant>

#include "containers/metadata.h"

namespace bitmill {

// Metadata::Value lists the scalars in the order of GGUF's type numbers, and then their arrays.
// Only the number that marks an array has no alternative of its own.
inline constexpr std::uint32_t kGgufScalarKinds = std::variant_size_v<Metadata::Value> / 2;
inline constexpr std::uint32_t kGgufArray = 9;

constexpr std::uint32_t gguf_scalar_type(std::size_t alternative) {
  const auto kind = static_cast<std::uint32_t>(alternative % kGgufScalarKinds);
  return kind < kGgufArray ? kind : kind + 1;
}

}  // namespace bitmill
