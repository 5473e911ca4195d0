#include <bitmill/blocks.h>

#include <cmath>

#include "api/turn.h"
#include "base/parallel.h"
#include "methods/rounding.h"
#include "pipeline/plan.h"

namespace bitmill {
namespace {

// Enough values to repay a task.
constexpr Index kValuesInTask = Index{1} << 16;

const Format& format_of_type(std::string_view name) try {
  return format_named(name);
} catch (const Error& error) {
  throw UsageError(error.what());
}

void require_sizes(const Format& format, Index values, Index row_length, Index bytes) {
  if (row_length <= 0 || !format.fits(row_length) || values % row_length != 0) {
    throw UsageError(
        fmt::format("{} needs whole rows whose length {} divides, not {} values in rows of {}",
                    format.name, format.block_size, values, row_length));
  }
  if (format.bytes_for(values) != bytes) {
    throw UsageError(fmt::format("{} values of {} take {} bytes, not {}", values, format.name,
                                 format.bytes_for(values), bytes));
  }
}

}  // namespace

std::vector<BlockType> block_types() {
  std::vector<BlockType> types;
  for (const Format& format : all_formats()) types.push_back(block_type(format.name));
  return types;
}

BlockType block_type(std::string_view name) {
  const Format& format = format_of_type(name);
  return {format.name, format.block_size, format.block_bytes};
}

void quantize_rows(std::string_view type, std::span<const float> values, std::int64_t row_length,
                   std::span<std::byte> bytes, std::span<const float> importance) {
  const Turn turn(nullptr);
  const Format& format = format_of_type(type);
  require_sizes(format, std::ssize(values), row_length, std::ssize(bytes));
  const auto is_sound = [](float weight) { return std::isfinite(weight) && weight >= 0; };
  if (!importance.empty() &&
      (std::ssize(importance) != row_length || !std::ranges::all_of(importance, is_sound))) {
    throw UsageError("the importance needs one finite number for each column, and none negative");
  }
  const auto require_in_range = [&](Index first, Index count) {
    const Index place = find_beyond(values.subspan(first, count), format.largest_value());
    if (place < 0) return;
    throw UsageError(fmt::format("value {} is {}, which {} cannot hold", first + place,
                                 values[first + place], format.name));
  };
  // llama.cpp and the gguf package do not search for these either.
  if (importance.empty() && is_plain(format)) {
    return parallel_ranges(std::ssize(values), kValuesInTask, [&](Index first, Index count) {
      const float largest =
          round_by_extremes(format, values.subspan(first, count), &bytes[format.bytes_for(first)]);
      if (!(largest <= format.largest_value())) require_in_range(first, count);
    });
  }
  // Blocks are then independent, so even one long row fills the lanes and the threads.
  const Index cols = importance.empty() ? format.block_size : row_length;
  const bool hurries = importance.empty() && format.layout.scaling == Scaling::kPowerOfTwo;
  const auto grid = format.is_float() ? nullptr
                                      : make_grid(format, hurries ? ScaleSearch::kHurried
                                                                  : ScaleSearch::kThorough);
  const NearestRounding rounding(importance);
  const Index step = round_up(kValuesInTask, cols * kSlabRows);
  parallel_ranges(std::ssize(values), step, [&](Index first, Index count) {
    require_in_range(first, count);
    std::byte* out = &bytes[format.bytes_for(first)];
    grid ? rounding.quantize(*grid, {&values[first], count / cols, cols, cols}, out)
         : store_floats(format, values.subspan(first, count), out);
  });
}

void dequantize_rows(std::string_view type, std::span<const std::byte> bytes,
                     std::span<float> values) {
  const Turn turn(nullptr);
  const Format& format = format_of_type(type);
  require_sizes(format, std::ssize(values), format.block_size, std::ssize(bytes));
  parallel_ranges(std::ssize(values), kValuesInTask, [&](Index first, Index count) {
    dequantize(format, bytes.data() + format.bytes_for(first), values.subspan(first, count));
  });
}

}  // namespace bitmill
