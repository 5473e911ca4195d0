#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/numbers.h"
#include "formats/block.h"

namespace bitmill {

enum class Storage { kF32, kF16, kBF16, kBlocks };

// How the values of a tensor are laid out in a file.
struct Format {
  std::string_view name;
  std::uint32_t gguf_type;
  Storage storage;
  Index block_size;  // 1 for the float formats.
  Index block_bytes;

  // The rest is for Storage::kBlocks.
  Layout layout{};
  void (*unpack)(const std::byte* bytes, Block& block) = nullptr;
  void (*pack)(const Block& block, std::byte* bytes) = nullptr;
  const Lattice* lattice = nullptr;

  // The rest is for the formats of folder_formats.h, whose bytes are those of no file.
  static constexpr Index kWholeRow = -1;
  Index reach = 0;       // How many columns share a scale, if that is not just a block.
  double file_bits = 0;  // What a weight takes in a file.
  int trellis_bits = 0;

  bool is_in_gguf() const { return static_cast<std::int32_t>(gguf_type) >= 0; }
  Index reach_in(Index cols) const {
    return reach == kWholeRow ? cols : std::max(reach, block_size);
  }
  // Its tensors are coded whole, and have no rows to read.
  bool is_trellis() const { return trellis_bits > 0 && !is_float(); }
  // Without importance, so few bits give little but noise.
  bool needs_importance() const { return lattice != nullptr && bits_per_weight() < 3.25; }
  bool is_quantized() const { return !is_float() || file_bits > 0; }
  bool is_float() const { return storage != Storage::kBlocks; }
  bool fits(Index row_length) const { return row_length % std::max(reach, block_size) == 0; }
  Index bytes_for(Index values) const { return values / block_size * block_bytes; }
  // The largest size of value that can be stored.
  float largest_value() const;
  double bits_per_weight() const {
    if (file_bits > 0) return file_bits;
    return 8.0 * static_cast<double>(block_bytes) / static_cast<double>(block_size);
  }
};

// Every format, floats first. Each exists once, so formats are compared by address.
std::span<const Format> all_formats();
// Null if there is none. Names match in any letter case.
const Format* find_format(std::string_view name);
const Format* find_gguf_format(std::uint32_t gguf_type);
const Format& float_format(Storage storage);
// Those that only the kernels have. They are in no file, and not among `all_formats`.
std::span<const Format> kernel_only_formats();
// The one of them that calibration runs on.
const Format& draft_format();

// Decodes whole blocks, starting at `bytes`, until `values` is full.
void dequantize(const Format& format, const std::byte* bytes, std::span<float> values);

// Rounds finite values to a float format. Those that are too large for it become infinite.
void store_floats(const Format& format, std::span<const float> values, std::byte* bytes);

// Whether a block is many evenly spaced levels under one scale, for which a search gains little.
bool is_plain(const Format& format);
// Rounds whole blocks of such a format, with each one's extremes at the ends of its levels. Returns
// the largest size among the values, or NaN if one is; the bytes are of use only if it fits.
float round_by_extremes(const Format& format, std::span<const float> values, std::byte* bytes);

// The position of the first value that is NaN or larger in size than `limit`, or -1.
Index find_beyond(std::span<const float> values, float limit);

}  // namespace bitmill
