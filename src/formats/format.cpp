#include "formats/format.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>

#include "formats/codec.h"
#include "formats/registry.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

template <class Type>
constexpr const Lattice* lattice_of() {
  if constexpr (requires { Type::kLattice; }) return &Type::kLattice;
  return nullptr;
}

template <class... Types>
constexpr auto make_formats(types::List<Types...>) {
  return std::array{Format{"F32", 0, Storage::kF32, 1, 4}, Format{"F16", 1, Storage::kF16, 1, 2},
                    Format{"BF16", 30, Storage::kBF16, 1, 2},
                    Format{Types::kName, static_cast<std::uint32_t>(Types::kGgufType),
                           Storage::kBlocks, Types::kLayout.block, Types::kBytes, Types::kLayout,
                           unpack_fields<Types>, pack_fields<Types>, lattice_of<Types>()}...};
}

constexpr auto kFormats = make_formats(types::All{});
constexpr std::size_t kFileFormats = kFormats.size() - 4;
static_assert(kFormats[kFileFormats].name == types::Draft::kName);

template <class Matches>
const Format* find_format_if(const Matches& matches) {
  const auto formats = all_formats();
  const auto found = std::find_if(formats.begin(), formats.end(), matches);
  return found == formats.end() ? nullptr : &*found;
}

}  // namespace

float Format::largest_value() const {
  if (storage == Storage::kF32) return std::numeric_limits<float>::max();
  if (storage == Storage::kBF16) return BFloat16{0x7F7F}.value();
  if (trellis_bits > 0 || layout.scaling == Scaling::kFloat8Levels) return kLargestHalf;
  // Offsets are 16-bit floats too, and a negative value is reached through its offset.
  if (layout.has_offset()) return kLargestHalf * static_cast<float>(layout.group_offsets.highest);
  const float level =
      static_cast<float>(std::max(1, layout.level_values().highest)) * layout.fraction();
  if (layout.scaling == Scaling::kFloat8Groups) return kLargestE4m3 * level;
  // Beyond this, the squared errors that a search compares would overflow.
  if (layout.scaling == Scaling::kPowerOfTwo) return 1e15F;
  return kLargestHalf * level * static_cast<float>(layout.group_scales.highest);
}

std::span<const Format> all_formats() { return std::span(kFormats).first(kFileFormats); }

std::span<const Format> kernel_only_formats() { return std::span(kFormats).subspan(kFileFormats); }

const Format& draft_format() { return kFormats[kFileFormats]; }

const Format* find_format(std::string_view name) {
  return find_format_if([&](const Format& format) {
    return std::equal(name.begin(), name.end(), format.name.begin(), format.name.end(),
                      [](unsigned char given, char known) { return std::toupper(given) == known; });
  });
}

const Format* find_gguf_format(std::uint32_t gguf_type) {
  return find_format_if([&](const Format& format) { return format.gguf_type == gguf_type; });
}

const Format& float_format(Storage storage) { return kFormats[static_cast<int>(storage)]; }

void dequantize(const Format& format, const std::byte* bytes, std::span<float> values) {
  dispatch<CodecKernels>().dequantize(format, bytes, values);
}

void store_floats(const Format& format, std::span<const float> values, std::byte* bytes) {
  dispatch<CodecKernels>().store_floats(format, values, bytes);
}

bool is_plain(const Format& format) {
  const Layout& layout = format.layout;
  return (layout.block == 32 || layout.block == 256) && layout.groups() == 1 && format.reach == 0 &&
         layout.levels.bits() >= 4 && !layout.has_table() && layout.scaling == Scaling::kPlain;
}

float round_by_extremes(const Format& format, std::span<const float> values, std::byte* bytes) {
  return dispatch<ExtremesKernels>().round_by_extremes(format, values, bytes);
}

Index find_beyond(std::span<const float> values, float limit) {
  return dispatch<CodecKernels>().find_beyond(values, limit);
}

}  // namespace bitmill
