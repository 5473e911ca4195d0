#include "formats/codec.h"

#include "formats/scales.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

using namespace simd;

void dequantize_blocks(const Format& format, const std::byte* bytes, std::span<float> values) {
  const Layout& layout = format.layout;
  const int groups = layout.groups();
  const float fraction = layout.fraction();
  const bool has_table = layout.has_table();
  const bool has_floats = layout.scaling == Scaling::kFloat8Levels;
  const LevelValues table(layout);
  Block block;
  for (float* next = values.data(); next < values.data() + values.size();
       next += layout.block, bytes += format.block_bytes) {
    format.unpack(bytes, block);
    for (int group = 0; group < groups; ++group) {
      const Floats scale =
          block.scale * fraction *
          multiplier_of(layout.scaling, broadcast(static_cast<float>(block.group_scales[group])));
      const float offset = block.offset * static_cast<float>(block.group_offsets[group]);
      for (int i = group * layout.group; i < (group + 1) * layout.group; i += kLanes) {
        const Ints levels = load_bytes(&block.levels[i]);
        const Floats value = has_table    ? table.of(levels)
                             : has_floats ? e4m3_of(levels)
                                          : to_floats(levels);
        store(next + i, scale * value - offset);
      }
    }
  }
}

template <class Narrow, Floats (*Load)(const void*)>
void widen(const std::byte* bytes, std::span<float> values) {
  Index i = 0;
  for (; i + kLanes <= std::ssize(values); i += kLanes) store(&values[i], Load(bytes + 2 * i));
  for (; i < std::ssize(values); ++i) values[i] = read_as<Narrow>(bytes + 2 * i).value();
}

void dequantize(const Format& format, const std::byte* bytes, std::span<float> values) {
  switch (format.storage) {
    case Storage::kF32:
      if (!values.empty()) std::memcpy(values.data(), bytes, values.size_bytes());
      return;
    case Storage::kF16:
      return widen<Half, load_halves>(bytes, values);
    case Storage::kBF16:
      return widen<BFloat16, load_bfloat16>(bytes, values);
    case Storage::kBlocks:
      return dequantize_blocks(format, bytes, values);
  }
}

void store_floats(const Format& format, std::span<const float> values, std::byte* bytes) {
  if (format.storage == Storage::kF32) {
    if (!values.empty()) std::memcpy(bytes, values.data(), values.size_bytes());
    return;
  }
  const bool half = format.storage == Storage::kF16;
  Index i = 0;
  for (; i + kLanes <= std::ssize(values); i += kLanes) {
    if (half) {
      store_halves(bytes + 2 * i, load(&values[i]));
    } else {
      store_shorts(bytes + 2 * i, to_bfloat16(load(&values[i])));
    }
  }
  for (; i < std::ssize(values); ++i) {
    write_as(bytes + 2 * i, half ? Half::from(values[i]).bits : BFloat16::from(values[i]).bits);
  }
}

Index find_beyond(std::span<const float> values, float limit) {
  if (largest_size(values.data(), std::ssize(values)) <= limit) return -1;
  Index position = 0;
  while (std::fabs(values[position]) <= limit) ++position;
  return position;
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(CodecKernels, dequantize, store_floats, find_beyond)
