#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace bitmill {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE2m1 = 6;

struct Range {
  int lowest = 0;
  int highest = 0;

  constexpr int bits() const { return std::bit_width(static_cast<unsigned>(highest - lowest)); }
};

// What a block's scale and its groups' integers stand for.
enum class Scaling {
  kPlain,         // A 16-bit float, times the integer.
  kOddGroups,     // A 16-bit float, times twice the integer plus one.
  kFloat8Groups,  // One, times the integer read as an unsigned E4M3 float.
  kPowerOfTwo,    // A power of two, for a block that is one group.
  kFloat8Levels,  // A float. Each level is the byte of an E4M3 float.
};

// All that algorithms and kernels know of a block format. Value i, in group g, is
//
//   (scale * group_scale[g]) * level[i] - offset * group_offset[g]
//
// where `offset` is a 16-bit float and the last three are small integers.
struct Layout {
  int block = 0;
  int group = 0;
  Range levels{};
  Range group_scales{1, 1};
  Range group_offsets{0, 0};
  Scaling scaling = Scaling::kPlain;
  // The scale is divided by two this many times, which lets fractional levels be integers.
  int halvings = 0;
  // If not all zero, a level is a place in this table, and stands for what is there.
  std::array<std::int8_t, 16> table{};
  bool has_float_scale = false;  // In 32 bits, whatever the Scaling says.

  constexpr int groups() const { return block / group; }
  constexpr bool has_offset() const { return group_offsets.highest != 0; }
  constexpr bool has_table() const { return table[0] != 0 || table[1] != 0; }
  constexpr float fraction() const { return 1.0F / static_cast<float>(1 << halvings); }
  // What the levels stand for.
  constexpr Range level_values() const {
    if (!has_table()) return levels;
    const auto [lowest, highest] = std::minmax_element(table.begin(), table.end());
    return {*lowest, *highest};
  }
};

// A rule that only some combinations of adjacent levels can be stored. Each level is a digit, with
// a flag in the bit above it; the digits of `size` levels must spell one of the entries.
struct Lattice {
  enum class Flags {
    kSigns,
    kEvenSigns,     // Of each eight, an even number are set.
    kShiftOfEight,  // Eight levels share one flag, which shifts them all.
    kShiftOfGroup,  // A whole group does.
  };

  int size;
  Flags flags;
  std::span<const std::uint16_t> entries;  // The first digit is lowest.

  constexpr int digit_bits() const { return size == 8 ? 2 : 3; }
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
