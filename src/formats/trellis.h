#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "base/numbers.h"

// EXL3's trellis code, after QTIP (Tseng et al., 2024). A tile of 16 by 16 weights is a circular
// stream of bits. Each weight adds a few, and its value is a hash of the latest sixteen: its
// *state*.
namespace bitmill {

inline constexpr Index kTrellisSide = 16;
inline constexpr Index kTrellisSteps = kTrellisSide * kTrellisSide;
inline constexpr Index kTrellisStates = 1 << 16;
// Rows and columns are padded to whole blocks of Hadamard's matrix, which mixes both.
inline constexpr Index kTrellisBlock = 128;

enum class TrellisHash { kThreeInstructions, kMultiplied, kByteSum };
// The one that is written, and the name and value of the tensor that says so.
inline constexpr TrellisHash kUsualHash = TrellisHash::kByteSum;
inline constexpr std::uint32_t kByteSumMultiplier = 0x83DCD12D;

// The value of each state.
std::span<const float> trellis_values(TrellisHash hash);

// The weight of a tile that a step of the stream stands for.
struct TilePlace {
  Index row;
  Index col;
};
constexpr TilePlace trellis_place(Index step) {
  const Index lane = step / 8;
  return {lane / 4 + step / 4 % 2 * 8, lane % 4 * 2 + step % 2 + step / 2 % 2 * 8};
}

// A matrix is stored as its tiles, column of tiles after column, and then as F16 factors: one for
// each padded column, and one for each padded row.
struct TrellisShape {
  Index rows;
  Index cols;
  int bits;

  TrellisShape(Index true_rows, Index true_cols, int bits)
      : rows(round_up(true_rows, kTrellisBlock)),
        cols(round_up(true_cols, kTrellisBlock)),
        bits(bits) {}

  Index tile_bytes() const { return kTrellisSteps * bits / 8; }
  Index tile_at(Index row, Index col) const {
    return (col / kTrellisSide * (rows / kTrellisSide) + row / kTrellisSide) * tile_bytes();
  }
  Index col_factors_at() const { return rows * cols * bits / 8; }
  Index row_factors_at() const { return col_factors_at() + 2 * cols; }
  Index bytes() const { return row_factors_at() + 2 * rows; }
};

using TileStates = std::array<std::uint16_t, kTrellisSteps>;
TileStates unpack_tile(const std::byte* tile, int bits);
// Uses only the bits that each step adds, which are its state's lowest.
void pack_tile(const TileStates& states, int bits, std::byte* tile);

}  // namespace bitmill
