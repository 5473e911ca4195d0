#pragma once

#include <array>
#include <cstdint>

#include "base/numbers.h"

// What the readers and writers of packed integers agree on.
namespace bitmill {

inline constexpr Index kWordBits = 32;

// The nibble of an AWQ word that holds each of its eight outputs.
inline constexpr std::array kAwqNibbles{0, 4, 1, 5, 2, 6, 3, 7};
constexpr Index awq_place(Index output) { return output / 8 * 8 + kAwqNibbles[output % 8]; }

// Fields of a few bits, the first lowest, that run through words which are `stride` bytes apart.
template <class Byte>
struct BitFields {
  Byte* first_word;
  Index stride;
  int bits;

  unsigned get(Index i) const {
    const Index start = i * bits;
    std::uint64_t pair = read_as<std::uint32_t>(word_at(start));
    if (straddles(start))
      pair |= std::uint64_t{read_as<std::uint32_t>(word_at(start) + stride)} << kWordBits;
    return pair >> start % kWordBits & ((1U << bits) - 1);
  }

  // The field must be zero so far.
  void set(Index i, unsigned value) const {
    const Index start = i * bits;
    const std::uint64_t pair = std::uint64_t{value} << start % kWordBits;
    const auto add = [](Byte* word, std::uint32_t more) {
      write_as(word, read_as<std::uint32_t>(word) | more);
    };
    add(word_at(start), pair);
    if (straddles(start)) add(word_at(start) + stride, pair >> kWordBits);
  }

  Byte* word_at(Index bit) const { return first_word + bit / kWordBits * stride; }
  bool straddles(Index bit) const { return bit % kWordBits + bits > kWordBits; }
};

}  // namespace bitmill
