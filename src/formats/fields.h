#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/half.h"
#include "base/numbers.h"
#include "formats/block.h"

namespace bitmill {

// Some adjacent bits of a small integer.
struct Bits {
  int first;
  int count;
};

// A format lists its fields once, in file order, and that list both packs and unpacks. Small
// integers are stored as their distance from the lowest of their range, unless said otherwise.
template <bool Packing>
class Fields {
  using Byte = std::conditional_t<Packing, std::byte, const std::byte>;

 public:
  // The side being written must be zero at first.
  explicit Fields(Byte* bytes) : next_(bytes) {}

  void half(float& value, float sign = 1) {
    if constexpr (Packing) {
      write_as(next_, Half::from(sign * value));
    } else {
      value = sign * read_as<Half>(next_).value();
    }
    next_ += 2;
  }

  // Some bits of `Count` values. Each stretch of `Run` bytes holds the first `Run` values in its
  // lowest bits, the next `Run` above those, and so on.
  template <int Count, Bits kBits, int Run>
  void planes(std::int8_t* values) {
    constexpr int kPlanes = 8 / kBits.count;
    // Zero already, but reading back part of a wider store would stall.
    if constexpr (Packing) std::memset(next_, 0, Count / kPlanes);
#pragma GCC unroll 32
    for (Index run = 0; run < Count / Run; ++run) {
      at<Run, kBits>(values + run * Run, run / kPlanes * Run, run % kPlanes * kBits.count);
    }
    skip(Count / kPlanes);
  }

  // Two bits of `Count` values, in their order.
  template <int Count>
  void pairs(std::int8_t* values) {
#pragma GCC unroll 16
    for (Index i = 0; i < Count / 4; ++i) {
      if constexpr (Packing) {
        next_[i] = static_cast<std::byte>(
            (read_as<std::uint32_t>(values + 4 * i) & 0x03030303) * 0x01041040 >> 24);
      } else {
        auto four = static_cast<std::uint32_t>(next_[i]);
        four |= four << 12;
        write_as(values + 4 * i, (four | four << 6) & 0x03030303);
      }
    }
    skip(Count / 4);
  }

  // One bit of `Count` values, in their order.
  template <int Count, int Bit>
  void bitmap(std::int8_t* values) {
#pragma GCC unroll 16
    for (Index i = 0; i < Count / 8; ++i) {
      const auto eight = read_as<std::uint64_t>(values + 8 * i);
      if constexpr (Packing) {
        next_[i] = static_cast<std::byte>(((eight >> Bit) & kEachByte) * 0x0102040810204080 >> 56);
      } else {
        const auto apart = static_cast<std::uint64_t>(next_[i]) * kEachByte & 0x8040201008040201;
        write_as(values + 8 * i, eight | (((apart + 0x7F * kEachByte) >> 7) & kEachByte) << Bit);
      }
    }
    skip(Count / 8);
  }

  // Whole bytes in two's complement, for a range that starts at `lowest`.
  template <int Count>
  void signed_bytes(std::int8_t* values, int lowest) {
    std::uint8_t moved[Count];
    std::memcpy(moved, Packing ? static_cast<const void*>(values) : next_, Count);
    for (std::uint8_t& value : moved) value += Packing ? lowest : -lowest;
    if constexpr (Packing) {
      std::memcpy(next_, moved, Count);
    } else {
      std::memcpy(values, moved, Count);
    }
    skip(Count);
  }

  // For irregular fields: some bits of `Count` values, each in its own byte, from `byte` on.
  template <int Count, Bits kBits>
  void at(std::int8_t* values, Index byte, Index byte_bit) {
    using Wide = std::uint64_t __attribute__((vector_size(16)));
    using Word = std::conditional_t<Count % 16 == 0, Wide, std::uint32_t>;
    constexpr auto kMask = ((1U << kBits.count) - 1) * (Count % 16 == 0 ? kEachByte : 0x01010101);
    for (Index i = 0; i < Count; i += sizeof(Word)) {
      auto unpacked = read_as<Word>(values + i);
      auto packed = read_as<Word>(next_ + byte + i);
      if constexpr (Packing) {
        packed |= ((unpacked >> kBits.first) & kMask) << byte_bit;
        write_as(next_ + byte + i, packed);
      } else {
        unpacked |= ((packed >> byte_bit) & kMask) << kBits.first;
        write_as(values + i, unpacked);
      }
    }
  }

  // Some bits of one value, or of `Count`, as the next bits of the file. The other kinds of field
  // start on a whole byte.
  template <Bits kBits, int Count = 1, class Integer>
  void bits(Integer& first) {
    constexpr unsigned kMask = (1U << kBits.count) - 1;
#pragma GCC unroll 64
    for (Integer* value = &first; value < &first + Count; ++value) {
      const bool straddles = bit_ + kBits.count > 8;
      if constexpr (Packing) {
        const unsigned field = ((*value >> kBits.first) & kMask) << bit_;
        next_[0] |= static_cast<std::byte>(field);
        if (straddles) next_[1] |= static_cast<std::byte>(field >> 8);
      } else {
        const unsigned field =
            straddles ? read_as<std::uint16_t>(next_) : read_as<std::uint8_t>(next_);
        *value = static_cast<Integer>(*value | ((field >> bit_) & kMask) << kBits.first);
      }
      skip((bit_ + kBits.count) / 8);
      bit_ = (bit_ + kBits.count) % 8;
    }
  }

  // For fields that no other kind describes.
  Byte* position() const { return next_; }
  void skip(Index bytes) { next_ += bytes; }

 private:
  static constexpr std::uint64_t kEachByte = 0x0101010101010101;

  Byte* next_;
  int bit_ = 0;
};

namespace detail {

template <int Count>
void copy_adding(const std::int8_t* __restrict source, int amount, std::int8_t* __restrict target) {
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) target[i] = static_cast<std::int8_t>(source[i] + amount);
}

template <Layout kLayout>
void copy_block(const Block& source, int sign, Block& target) {
  copy_adding<kLayout.block>(source.levels.data(), sign * kLayout.levels.lowest,
                             target.levels.data());
  copy_adding<kLayout.groups()>(source.group_scales.data(), sign * kLayout.group_scales.lowest,
                                target.group_scales.data());
  copy_adding<kLayout.groups()>(source.group_offsets.data(), sign * kLayout.group_offsets.lowest,
                                target.group_offsets.data());
  target.scale = source.scale;
  target.offset = source.offset;
}

}  // namespace detail

template <class Type>
__attribute__((flatten)) void unpack_fields(const std::byte* __restrict bytes,
                                            Block& __restrict block) {
  Block stored;
  std::memset(stored.levels.data(), 0, Type::kLayout.block);
  stored.group_scales = stored.group_offsets = {};
  stored.offset = 0;
  Fields<false> fields(bytes);
  Type::fields(fields, stored);
  detail::copy_block<Type::kLayout>(stored, 1, block);
}

template <class Type>
__attribute__((flatten)) void pack_fields(const Block& __restrict block,
                                          std::byte* __restrict bytes) {
  Block stored;
  detail::copy_block<Type::kLayout>(block, -1, stored);
  std::memset(bytes, 0, Type::kBytes);
  Fields<true> fields(bytes);
  Type::fields(fields, stored);
}

}  // namespace bitmill
