#include "formats/trellis.h"

#include <vector>

#include "base/half.h"

namespace bitmill {
namespace {

float half_in(std::uint32_t word) { return Half{static_cast<std::uint16_t>(word)}.value(); }

float hashed(TrellisHash hash, std::uint32_t state) {
  if (hash == TrellisHash::kByteSum) {
    const std::uint32_t x = state * kByteSumMultiplier;
    const std::uint32_t sum = 1024 + (x & 255) + (x >> 8 & 255) + (x >> 16 & 255) + (x >> 24);
    return static_cast<float>(sum) * half_in(0x1EEE) + half_in(0xC931);
  }
  const std::uint32_t x =
      hash == TrellisHash::kMultiplied ? state * 0xCBAC1FED : state * 89226354 + 64248484;
  const std::uint32_t halves = (x & 0x8FFF8FFF) ^ 0x3B603B60;
  return half_in(halves) + half_in(halves >> 16);
}

}  // namespace

std::span<const float> trellis_values(TrellisHash hash) {
  static const std::vector<float> all = [] {
    std::vector<float> values(3 * kTrellisStates);
    for (Index i = 0; i < std::ssize(values); ++i) {
      const auto its_hash = static_cast<TrellisHash>(i / kTrellisStates);
      values[i] = Half::from(hashed(its_hash, i % kTrellisStates)).value();
    }
    return values;
  }();
  return std::span(all).subspan(static_cast<Index>(hash) * kTrellisStates, kTrellisStates);
}

// The stream runs from the high bit of each 32-bit word down.
TileStates unpack_tile(const std::byte* tile, int bits) {
  TileStates states;
  std::uint64_t window = read_as<std::uint32_t>(tile + kTrellisSteps * bits / 8 - 4);
  int unread = 0;
  for (std::uint16_t& state : states) {
    if (unread < bits) {
      window = window << 32 | read_as<std::uint32_t>(tile);
      tile += 4;
      unread += 32;
    }
    unread -= bits;
    state = static_cast<std::uint16_t>(window >> unread);
  }
  return states;
}

void pack_tile(const TileStates& states, int bits, std::byte* tile) {
  std::uint64_t window = 0;
  int unwritten = 0;
  for (const std::uint16_t state : states) {
    window = window << bits | (state & ((1U << bits) - 1));
    unwritten += bits;
    if (unwritten < 32) continue;
    unwritten -= 32;
    write_as(tile, static_cast<std::uint32_t>(window >> unwritten));
    tile += 4;
  }
}

}  // namespace bitmill
