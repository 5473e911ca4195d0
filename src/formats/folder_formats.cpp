#include "formats/folder_formats.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>

namespace bitmill {
namespace {

constexpr std::uint32_t kInNoGguf = 0x80000000;

constexpr std::uint64_t repeated(int bits, int period) {
  std::uint64_t mask = 0;
  for (int place = 0; place < 64; place += period)
    mask |= ((std::uint64_t{1} << bits) - 1) << place;
  return mask;
}

// Eight codes are spread over the bytes of a word, or gathered from them, by halves.
template <int Bits>
void unpack_codes(const std::byte* bytes, Block& block) {
  for (Index i = 0; i < kCodeBlock / 8; ++i) {
    auto x = read_as<std::uint64_t>(bytes + i * Bits);
    x = (x & repeated(4 * Bits, 64)) | (x >> 4 * Bits & repeated(4 * Bits, 64)) << 32;
    x = (x & repeated(2 * Bits, 32)) | (x >> 2 * Bits & repeated(2 * Bits, 32)) << 16;
    x = (x & repeated(Bits, 16)) | (x >> Bits & repeated(Bits, 16)) << 8;
    write_as(&block.levels[8 * i], x);
  }
  for (Index i = 0; i < kCodeBlock; ++i) {
    block.levels[i] = static_cast<std::int8_t>(block.levels[i] - (1 << (Bits - 1)));
  }
  block.scale = block.offset = read_as<float>(bytes + code_bytes(Bits));
  block.group_scales[0] = 1;
  block.group_offsets[0] = read_as<std::int8_t>(bytes + code_bytes(Bits) + sizeof(float));
}

template <int Bits>
void pack_codes(const Block& block, std::byte* bytes) {
  std::uint8_t codes[kCodeBlock];
  for (Index i = 0; i < kCodeBlock; ++i) codes[i] = block.levels[i] + (1 << (Bits - 1));
  for (Index i = 0; i < kCodeBlock / 8; ++i) {
    auto x = read_as<std::uint64_t>(codes + 8 * i);
    x = (x & repeated(Bits, 16)) | (x >> 8 & repeated(Bits, 16)) << Bits;
    x = (x & repeated(2 * Bits, 32)) | (x >> 16 & repeated(2 * Bits, 32)) << 2 * Bits;
    x = (x & repeated(4 * Bits, 64)) | (x >> 32) << 4 * Bits;
    std::memcpy(bytes + i * Bits, &x, Bits);
  }
  write_as(bytes + code_bytes(Bits), block.scale);
  write_as(bytes + code_bytes(Bits) + sizeof(float), block.group_offsets[0]);
}

template <int... I>
constexpr auto code_packers(std::integer_sequence<int, I...>) {
  return std::array{std::pair{&unpack_codes<I + 1>, &pack_codes<I + 1>}...};
}
constexpr auto kCodePackers = code_packers(std::make_integer_sequence<int, 8>{});

Format code_blocks(int bits, Index reach) {
  // Eight codes are read as a word, which for the fewest bits would run past the zero point.
  const Index bytes = std::max<Index>(code_bytes(bits) + sizeof(float) + 1, 3 * bits + 8);
  Format format{"", kInNoGguf, Storage::kBlocks, kCodeBlock, bytes};
  const int half = 1 << (bits - 1);
  // Like the kernels that read them, 8-bit grids leave -128 unused.
  format.layout = {kCodeBlock, kCodeBlock, {bits == 8 ? -127 : -half, half - 1}};
  std::tie(format.unpack, format.pack) = kCodePackers[bits - 1];
  format.reach = reach;
  format.file_bits = bits + (reach > 0 ? 16 / static_cast<double>(reach) : 0);
  return format;
}

const Format& registered(const std::string& name, const Format& format) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, Storage, int>, Format> formats;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] =
      formats.try_emplace({name, format.storage, format.layout.halvings}, format);
  if (is_new) entry->second.name = std::get<std::string>(entry->first);
  return entry->second;
}

bool is_even_ladder(const Format& format) {
  const Layout& layout = format.layout;
  return format.unpack != nullptr && layout.groups() == 1 && !layout.has_table() &&
         layout.scaling == Scaling::kPlain;
}

}  // namespace

const Format& integer_format(int bits, Index reach, bool has_zero_points) {
  Format format = code_blocks(bits, reach);
  if (has_zero_points) {
    format.layout.group_offsets = format.layout.levels;
    format.file_bits += reach > 0 ? bits / static_cast<double>(reach) : 0;
  }
  return registered(fmt::format("{}INT{}{}", has_zero_points ? "U" : "", bits,
                                reach > 0 ? fmt::format("_G{}", reach) : ""),
                    format);
}

const Format& float8_format() {
  Format format = code_blocks(8, Format::kWholeRow);
  format.layout.scaling = Scaling::kFloat8Levels;
  return registered("FP8", format);
}

bool has_code_blocks(const Format& format) { return format.reach != 0; }

const Format& scaled_nvfp4_format() {
  Format format = kernel_only_formats().back();
  format.file_bits = find_format("NVFP4")->bits_per_weight();
  return registered("NVFP4", format);
}

const Format& nvfp4_format(int halvings) {
  Format format = scaled_nvfp4_format();
  format.layout.halvings += halvings;
  if (halvings != 0) format.gguf_type = kInNoGguf;
  return registered("NVFP4", format);
}

const Format& trellis_format(int bits) {
  Format format{"", kInNoGguf, Storage::kBlocks, 1, 1};
  format.file_bits = format.trellis_bits = bits;
  return registered(fmt::format("EXL3_{}", bits), format);
}

const Format& widened_format(const Format& stored) {
  Format format = float_format(Storage::kF32);
  format.file_bits = stored.bits_per_weight();
  format.trellis_bits = stored.trellis_bits;
  return registered(std::string(stored.name), format);
}

bool nests(const Format& from, const Format& to, Index cols, bool exact) {
  if (&from == &to) return true;
  if (!to.fits(cols)) return false;
  const Layout& small = from.layout;
  const Layout& large = to.layout;
  if (small.scaling == Scaling::kFloat8Groups) return large.has_float_scale;
  if (!is_even_ladder(from) || !is_even_ladder(to) ||
      from.reach_in(cols) % to.reach_in(cols) != 0) {
    return false;
  }
  if (!large.has_offset()) {
    return !small.has_offset() && small.levels.lowest >= large.levels.lowest &&
           small.levels.highest <= large.levels.highest;
  }
  const bool has_zero_point = !small.has_offset() || has_code_blocks(from);
  return small.levels.bits() <= large.levels.bits() &&
         (has_code_blocks(to) ? has_zero_point : !exact);
}

void regrid(const Format& from, const std::byte* row, Index cols, const Format& to,
            std::byte* out) {
  // Where the new levels start at zero, the old ones move up to them.
  const int lift = to.layout.has_offset() && !has_code_blocks(to) ? -from.layout.levels.lowest : 0;
  const float gain = from.layout.fraction() / to.layout.fraction();
  const Index step = std::min(from.block_size, to.block_size);
  Block old{};
  Block made{};
  for (Index col = 0; col < cols; col += step) {
    if (col % from.block_size == 0) from.unpack(row + from.bytes_for(col), old);
    const std::int8_t* levels = &old.levels[col % from.block_size];
    std::int8_t* moved = &made.levels[col % to.block_size];
    for (Index first = 0; first < step; first += kCodeBlock) {
      auto some = read_as<std::array<std::int8_t, kCodeBlock>>(levels + first);
      for (std::int8_t& level : some) level = static_cast<std::int8_t>(level + lift);
      write_as(moved + first, some);
    }
    if ((col + step) % to.block_size != 0) continue;
    made.scale = old.scale * gain;
    made.group_scales = old.group_scales;
    made.offset = old.offset * static_cast<float>(old.group_offsets[0]) +
                  made.scale * static_cast<float>(lift);
    made.group_offsets[0] = has_code_blocks(to) ? old.group_offsets[0] : std::int8_t{1};
    to.pack(made, out + to.bytes_for(col));
  }
}

const Format* carrier_of(const Format& format, Index cols) {
  if (format.gguf_type != kInNoGguf) return &format;
  const Format* best = nullptr;
  for (const std::span<const Format> formats : {all_formats(), kernel_only_formats()}) {
    for (const Format& other : formats) {
      if (!nests(format, other, cols, /*exact=*/false)) continue;
      if (best == nullptr || other.bits_per_weight() < best->bits_per_weight()) best = &other;
    }
  }
  return best;
}

}  // namespace bitmill
