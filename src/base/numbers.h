#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace bitmill {

static_assert(std::endian::native == std::endian::little, "every file format is little-endian");

// Sizes and positions. Signed, so that differences and countdowns need no care.
using Index = std::int64_t;
using Token = std::int32_t;

constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

// Files give no alignment, so their values are read and written through these.
template <class T>
T read_as(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
void write_as(void* target, const T& value) {
  std::memcpy(target, &value, sizeof value);
}

}  // namespace bitmill
