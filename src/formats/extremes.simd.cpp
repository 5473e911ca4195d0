#include "formats/block_search.simd.h"
#include "formats/codec.h"

// Rounding with no search. Unlike a grid's, its vectors run along a block, so only the blocks'
// extremes are transposed, and it keeps up with memory.
namespace bitmill::BITMILL_ISA {
namespace {

constexpr Index kValuesAhead = 1024;

// A lane for each of kLanes blocks.
struct Extremes {
  Floats low = broadcast(std::numeric_limits<float>::infinity());
  Floats high = -low;
};

// Raises `sizes` as `largest_size` does. Blocks past `count` repeat the last.
template <int Size>
BITMILL_INLINE Extremes find_extremes(const float* values, Index count, Ints& sizes) {
  Floats lows[kLanes];
  Floats highs[kLanes];
  for (Index block = 0; block < kLanes; ++block) {
    const float* first = values + std::min(block, count - 1) * Size;
    prefetch(first + kValuesAhead, Size);
    Floats low = load(first);
    Floats high = low;
#pragma GCC unroll 8
    for (Index i = 0; i < Size; i += kLanes) {
      const Floats some = load(first + i);
      low = min(low, some);
      high = max(high, some);
      sizes = max(sizes, as<Ints>(abs(some)));
    }
    lows[block] = low;
    highs[block] = high;
  }
  Extremes all;
  transposed([&](int i) BITMILL_INLINE_LAMBDA { return lows[i]; },
             [&](int, Words some)
                 BITMILL_INLINE_LAMBDA { all.low = min(all.low, as<Floats>(some)); });
  transposed([&](int i) BITMILL_INLINE_LAMBDA { return highs[i]; },
             [&](int, Words some)
                 BITMILL_INLINE_LAMBDA { all.high = max(all.high, as<Floats>(some)); });
  return all;
}

BITMILL_INLINE Placement place_on(const Extremes& extremes, const Layout& layout) {
  const auto [low, high] = extremes;
  const auto lowest = static_cast<float>(layout.levels.lowest);
  const auto highest = static_cast<float>(layout.levels.highest);
  if (layout.has_offset()) return {round_to_half((high - low) / highest), round_to_half(-low)};
  const Floats peak = high > -low ? high : low;
  const Floats scale = -lowest > highest ? peak / lowest : abs(peak) / highest;
  return {.scale = round_to_half(clamp(scale, broadcast(-kLargestHalf), broadcast(kLargestHalf)))};
}

template <int Size>
float round_blocks(const Format& format, std::span<const float> values, std::byte* bytes) {
  const Layout layout = format.layout;
  Block blocks[kLanes] = {};
  for (Block& block : blocks) {
    block.group_scales[0] = 1;
    block.group_offsets[0] = static_cast<std::int8_t>(layout.group_offsets.highest);
  }
  const Floats lowest = broadcast(static_cast<float>(layout.levels.lowest));
  const Floats highest = broadcast(static_cast<float>(layout.levels.highest));
  Ints sizes{};
  const float* next = values.data();
  for (Index left = std::ssize(values) / Size; left > 0; left -= kLanes) {
    const Index count = std::min<Index>(left, kLanes);
    const Placement placement = place_on(find_extremes<Size>(next, count, sizes), layout);
    const Floats inverses = reciprocal(placement.scale);
    const Floats shifts = placement.offset * inverses;
    for (Index block = 0; block < count; ++block, next += Size) {
      const Floats inverse = broadcast(inverses[block]);
      const Floats shift = broadcast(shifts[block]);
#pragma GCC unroll 8
      for (Index i = 0; i < Size; i += kLanes) {
        store_bytes(&blocks[block].levels[i],
                    round_to_ints(clamp(fma(load(next + i), inverse, shift), lowest, highest)));
      }
      blocks[block].scale = placement.scale[block];
      blocks[block].offset = placement.offset[block];
    }
    for (Index block = 0; block < count; ++block, bytes += format.block_bytes)
      format.pack(blocks[block], bytes);
  }
  return std::bit_cast<float>(max_of(sizes));
}

float round_by_extremes(const Format& format, std::span<const float> values, std::byte* bytes) {
  return (format.block_size == 32 ? round_blocks<32> : round_blocks<256>)(format, values, bytes);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(ExtremesKernels, round_by_extremes)
