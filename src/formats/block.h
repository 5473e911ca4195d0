#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace bitmill {

struct Range {
  int lowest = 0;
  int highest = 0;

  constexpr int bits() const { return std::bit_width(static_cast<unsigned>(highest - lowest)); }
};

// All that algorithms and kernels know of a block format. Value i, in group g, is
//
//   (scale * group_scale[g]) * level[i] - offset * group_offset[g]
//
// where `scale` and `offset` are 16-bit floats and the rest are small integers.
struct Layout {
  int block = 0;
  int group = 0;
  Range levels{};
  Range group_scales{1, 1};
  Range group_offsets{0, 0};

  constexpr int groups() const { return block / group; }
  constexpr bool has_offset() const { return group_offsets.highest != 0; }
};

// One block, unpacked.
struct Block {
  static constexpr int kMostValues = 256;
  static constexpr int kMostGroups = 16;

  alignas(64) std::array<std::int8_t, kMostValues> levels;
  std::array<std::int8_t, kMostGroups> group_scales;
  std::array<std::int8_t, kMostGroups> group_offsets;
  float scale;
  float offset;
};

}  // namespace bitmill
