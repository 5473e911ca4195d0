#pragma once

#include "formats/format.h"
#include "formats/scales.simd.h"
#include "kernels/integer_tile.simd.h"

// A panel is kLanes rows of a block format, in as many bits as the file takes, but arranged so that
// a shift and a mask give a vector ready to multiply. It follows from the Layout alone.
namespace bitmill::BITMILL_ISA {

// Vectors of small codes, a byte each, end to end: byte i of the stored vectors, taken in turn, is
// a stream of the codes at byte i.
template <int Bits>
struct BitStream {
  static constexpr Words mask(int first, int count) {
    return Words{} + (((1U << count) - 1) << first) * 0x01010101U;
  }

  template <int Place>
  static BITMILL_INLINE Words get(const std::byte* stream) {
    constexpr int kShift = Place * Bits % 8;
    constexpr int kLowBits = std::min(Bits, 8 - kShift);
    const std::byte* source = stream + Index{Place * Bits / 8} * kVectorBytes;
    if constexpr (Bits == 8) return load<Words>(source);
    const Words low = (load<Words>(source) >> kShift) & mask(0, kLowBits);
    if constexpr (kLowBits == Bits) return low;
    return low |
           ((load<Words>(source + kVectorBytes) << kLowBits) & mask(kLowBits, Bits - kLowBits));
  }

  // Stores code(0) to code(Count - 1), and returns the end of the stream.
  template <int Count, class Code>
  static BITMILL_INLINE std::byte* put(std::byte* stream, const Code& code) {
    constexpr int kVectors = (Count * Bits + 7) / 8;
    Words stored[kVectors + 1] = {};
    unroll<Count>([&](int place) BITMILL_INLINE_LAMBDA {
      const int shift = place * Bits % 8;
      const int low_bits = std::min(Bits, 8 - shift);
      const Words codes = code(place);
      stored[place * Bits / 8] |= (codes & mask(0, low_bits)) << shift;
      stored[place * Bits / 8 + 1] |= (codes >> low_bits) & mask(0, Bits - low_bits);
    });
    std::memcpy(stream, stored, sizeof(Words) * kVectors);
    return stream + sizeof(Words) * kVectors;
  }
};

// For integers in `levels` that share a scale `group` at a time.
constexpr Arithmetic arithmetic_for(Layout layout, Range levels, int group) {
  return {.block = layout.block,
          .group = group,
          .largest_code = levels.bits() < 8 && layout.has_table() ? levels.highest - levels.lowest
                                                                  : (1 << levels.bits()) - 1,
          .zero = levels.bits() < 8 ? -levels.lowest : (kSignedFullBytes ? 0 : 128),
          .offset_groups = layout.has_offset() ? layout.groups() : 0};
}

// One block of a panel: codes, then the groups' integers, then the scale and offset in 16 bits.
template <Layout L>
class PanelBlock {
  static constexpr int kBits = L.levels.bits();
  static constexpr int kGroupBits = std::max(L.group_scales.bits(), L.group_offsets.bits());
  static constexpr int kScaleQuads = L.groups() == 1 ? 0 : (L.groups() + 3) / 4;
  static constexpr int kQuads = kScaleQuads * (L.has_offset() ? 2 : 1);
  static constexpr Index kStretchBytes = Index{kBits} * kVectorBytes;
  static constexpr Index kGroupsAt = L.block / 32 * kStretchBytes;
  static constexpr Index kHalvesAt =
      kGroupsAt + Index{(kQuads * kGroupBits + 7) / 8} * kVectorBytes;
  static constexpr Index kHalves =
      L.has_offset() || L.has_float_scale ? 2 : (L.scaling == Scaling::kFloat8Groups ? 0 : 1);
  static constexpr Index kHalfBytes = Index{2} * kLanes;

 public:
  static constexpr Index kBytes = kHalvesAt + kHalves * kHalfBytes;
  static constexpr Arithmetic kArithmetic = arithmetic_for(L, L.level_values(), L.group);

  explicit PanelBlock(const std::byte* bytes) : bytes_(bytes) {}

  template <int Step>
  BITMILL_INLINE Words codes(int stretch) const {
    const Words stored = BitStream<kBits>::template get<Step>(bytes_ + stretch * kStretchBytes);
    if constexpr (L.has_table()) return look_up_bytes(kCodes.data(), stored);
    return stored;
  }

  BITMILL_INLINE Floats scale() const {
    if constexpr (L.has_float_scale) return load(bytes_ + kHalvesAt) * L.fraction();
    if constexpr (L.scaling == Scaling::kPowerOfTwo) return load_bfloat16(bytes_ + kHalvesAt);
    if constexpr (L.scaling == Scaling::kFloat8Groups) return broadcast(L.fraction());
    return load_halves(bytes_ + kHalvesAt) * L.fraction();
  }

  // Calls visit(group, its scale less the lowest possible).
  template <class Visit>
  BITMILL_INLINE void each_group_scale(const Visit& visit) const {
    unroll<L.groups()>([&](auto group) BITMILL_INLINE_LAMBDA {
      constexpr int kGroup = decltype(group)::value;
      visit(kGroup, as<Ints>((quad<kGroup / 4>() >> (kGroup % 4 * 8)) & 0xFFU));
    });
  }

  // Fills in the fields that follow a Factors' scales.
  BITMILL_INLINE void read_offsets(Words* fields) const {
    if constexpr (L.has_offset()) {
      fields[0] = as<Words>(-load_halves(bytes_ + kHalvesAt + kHalfBytes));
      unroll<kScaleQuads>([&](auto i) BITMILL_INLINE_LAMBDA {
        const Words offsets = quad<kScaleQuads + decltype(i)::value>();
        fields[1 + 2 * i] = offsets & 0x00FF00FFU;
        fields[2 + 2 * i] = (offsets >> 8) & 0x00FF00FFU;
      });
    }
  }

  // From the same block of each of the panel's rows.
  static void write(const Block (&rows)[kLanes], std::byte* bytes) {
    // Whole squares are transposed; a short block's surplus is not used.
    Words quads[round_up(L.block / 4, kLanes)];
    for (Index first = 0; first < L.block / 4; first += kLanes) {
      transposed([&](int row)
                     BITMILL_INLINE_LAMBDA { return load<Words>(&rows[row].levels[4 * first]); },
                 [&](int i, Words levels) BITMILL_INLINE_LAMBDA { quads[first + i] = levels; });
    }
    for (int stretch = 0; stretch < L.block / 32; ++stretch) {
      bytes = BitStream<kBits>::template put<8>(bytes, [&](int step) BITMILL_INLINE_LAMBDA {
        return add_to_bytes(quads[8 * stretch + step], L.has_table() ? 0 : kArithmetic.zero);
      });
    }
    if constexpr (kQuads > 0) {
      bytes = BitStream<kGroupBits>::template put<kQuads>(bytes, [&](Index i) {
        const bool scales = i < kScaleQuads;
        std::uint32_t four[kLanes];
        for (int row = 0; row < kLanes; ++row) {
          const auto& integers = scales ? rows[row].group_scales : rows[row].group_offsets;
          four[row] = read_as<std::uint32_t>(&integers[i % kScaleQuads * 4]);
        }
        return add_to_bytes(load<Words>(four), scales ? -L.group_scales.lowest : 0);
      });
    }
    float floats[kLanes];
    for (int row = 0; row < kLanes; ++row) floats[row] = rows[row].scale;
    if constexpr (L.has_float_scale) {
      store(bytes, load(floats));
    } else if constexpr (L.scaling == Scaling::kPowerOfTwo) {
      store_shorts(bytes, to_bfloat16(load(floats)));
    } else if constexpr (kHalves > 0) {
      store_halves(bytes, load(floats));
    }
    if constexpr (L.has_offset()) {
      for (int row = 0; row < kLanes; ++row) floats[row] = rows[row].offset;
      store_halves(bytes + kHalfBytes, load(floats));
    }
  }

 private:
  static constexpr std::array<std::uint8_t, 16> kCodes = [] {
    std::array<std::uint8_t, 16> codes{};
    for (int i = 0; i < 16; ++i)
      codes[i] = static_cast<std::uint8_t>(L.table[i] + kArithmetic.zero);
    return codes;
  }();

  static BITMILL_INLINE Words add_to_bytes(Words bytes, int amount) {
    return as<Words>(as<Bytes>(bytes) + static_cast<std::uint8_t>(amount));
  }

  template <int Place>
  BITMILL_INLINE Words quad() const {
    return BitStream<kGroupBits>::template get<Place>(bytes_ + kGroupsAt);
  }

  const std::byte* bytes_;
};

template <Layout L>
void make_panels(const Format& format, const std::byte* blocks, Index rows, Index cols,
                 std::byte* panels) {
  const Index row_bytes = format.bytes_for(cols);
  for (Index first = 0; first < rows; first += kLanes) {
    const Index present = std::min<Index>(kLanes, rows - first);
    Block unpacked[kLanes] = {};
    for (Index at = 0; at < row_bytes; at += format.block_bytes, panels += PanelBlock<L>::kBytes) {
      for (Index row = 0; row < present; ++row) {
        format.unpack(blocks + (first + row) * row_bytes + at, unpacked[row]);
      }
      // So many short rows side by side defeat the processor's own prefetching.
      prefetch(blocks + (first + kLanes) * row_bytes + at * kLanes, format.block_bytes * kLanes);
      PanelBlock<L>::write(unpacked, panels);
    }
  }
}

}  // namespace bitmill::BITMILL_ISA
