#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/matrix.h"
#include "formats/format.h"

namespace bitmill {

// Rows are quantized this many at a time, side by side: a *slab* is stored transposed, kSlabRows
// floats for each column, so that every lane of a vector makes the decisions of its own row.
inline constexpr Index kSlabRows = 64;
inline constexpr Index kLargestTile = 32;

// Transposes up to kSlabRows rows, whose length is a multiple of 16, into a slab. Missing rows
// become zeros.
void make_slab(ConstMatrixView rows, float* slab);

// The decisions for a slab, unpacked. Each array is transposed like the slab, and holds the Block
// field of the same name.
struct Codes {
  Index cols = 0;
  Buffer<std::uint32_t> levels;  // Four columns in a word, the first lowest.
  Buffer<float> group_scales;
  Buffer<float> group_offsets;
  Buffer<float> scales;
  Buffer<float> offsets;

  // Makes room, keeping nothing.
  void reshape(const Layout& layout, Index new_cols) {
    cols = new_cols;
    levels.at_least(cols / 4 * kSlabRows);
    group_scales.at_least(cols / layout.group * kSlabRows);
    group_offsets.at_least(cols / layout.group * kSlabRows);
    scales.at_least(cols / layout.block * kSlabRows);
    offsets.at_least(cols / layout.block * kSlabRows);
  }
};

// The values that a format can hold, as quantization methods see them. A method uses nothing else
// of a format, and a grid keeps no state, so one serves all threads.
class Grid {
 public:
  virtual ~Grid() = default;

  // Says how far each scale reaches.
  const Format& format() const { return *format_; }
  // How many adjacent columns are rounded together: one, or for a codebook a whole group.
  virtual Index tile() const { return 1; }

  // Chooses the scales and levels from column `first` on, as far as the format's scales reach, for
  // the least squared error. `values` is that part of a slab; `importance` weighs each column.
  // Least squares shrinks what it rounds; `restored_gain`, from 0 to 1, is how much of that to
  // undo.
  virtual void fit(Index first, const float* values, const float* importance, float restored_gain,
                   Codes& codes) const = 0;

  // Moves the levels of the tile that starts at column `first` as near to `targets` as they go, by
  // the `importance` of each. Scales are kept, except one that belongs to this tile alone. Writes
  // the values that the levels then stand for to `rounded`.
  virtual void round(Index first, const float* targets, const float* importance, Codes& codes,
                     float* rounded) const = 0;

  // Writes what each group's levels are multiplied by, and what is then subtracted, transposed like
  // the slab.
  void place_groups(const Codes& codes, float* scales, float* offsets) const;

  // Writes the first `rows` rows as a file holds them.
  void pack(const Codes& codes, Index rows, std::byte* bytes) const;

 protected:
  explicit Grid(const Format& format) : format_(&format) {}

 private:
  const Format* format_;
};

// In a hurry, symmetric 4-bit integers are placed in three ways, and a power of two is not searched
// for.
enum class ScaleSearch { kThorough, kHurried };

// For a block format. Values must be no larger than its `largest_value`.
std::unique_ptr<Grid> make_grid(const Format& format, ScaleSearch search = ScaleSearch::kThorough);

}  // namespace bitmill
