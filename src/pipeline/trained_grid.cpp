#include "pipeline/trained_grid.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/half.h"
#include "base/parallel.h"
#include "containers/rearrange.h"
#include "formats/grid.h"
#include "model/export.h"

namespace bitmill {
namespace {

// How far the values are from levels that put `peak` at `peak_level`. Infinite if any is further
// than storing it in BF16 explains.
float place_levels(std::span<const float> values, float peak, int peak_level, Block& block) {
  const float step = peak / static_cast<float>(peak_level);
  float products = 0;
  float squares = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float level = std::rint(values[i] / step);
    if (!(level >= -8 && level <= 7 &&
          std::abs(values[i] - level * step) <= std::abs(values[i]) / 64))
      return INFINITY;
    block.levels[i] = static_cast<std::int8_t>(level);
    products += level * values[i];
    squares += level * level;
  }
  block.scale = Half::from(products / squares).value();
  float error = 0;
  for (std::size_t i = 0; i < values.size(); ++i)
    error += std::abs(values[i] - block.scale * static_cast<float>(block.levels[i]));
  return error;
}

bool find_block(std::span<const float> values, Block& best) {
  const float peak = std::ranges::max(values, {}, [](float value) { return std::abs(value); });
  best = {};
  float least = peak == 0 ? 0 : INFINITY;
  Block block{};
  for (const int level : {-8, 7, 6, 5, 4, 3, 2, 1}) {
    const float error = least > 0 ? place_levels(values, peak, level, block) : INFINITY;
    if (error < least) std::tie(least, best) = std::pair(error, block);
  }
  return std::isfinite(least);
}

// False at the first block that is on no grid.
bool find_rows(const Tensor& tensor, const Format& format, Index first, Index count,
               std::byte* bytes) {
  std::vector<float> values(count * tensor.cols());
  tensor.read_floats(first, {values.data(), count, tensor.cols()});
  Block block;
  for (Index at = 0; at < std::ssize(values);
       at += format.block_size, bytes += format.block_bytes) {
    if (!find_block(std::span(values).subspan(at, format.block_size), block)) return false;
    format.pack(block, bytes);
  }
  return true;
}

}  // namespace

void recover_trained_grids(Checkpoint& model) {
  const Format& format = *find_format("Q4_0");
  for (Tensor& tensor : model.tensors) {
    if (!tensor.format->is_float() || !is_quantizable(tensor) || !format.fits(tensor.cols()))
      continue;
    std::atomic<bool> is_on_grid = true;
    const auto examine = [&](Index first, Index count) {
      if (!is_on_grid) return;
      std::vector<std::byte> bytes(count * format.bytes_for(tensor.cols()));
      if (!find_rows(tensor, format, first, count, bytes.data())) is_on_grid = false;
    };
    parallel_ranges(tensor.rows(), kSlabRows, examine);
    if (!is_on_grid) continue;
    tensor = assembled(tensor, tensor.shape, format,
                       [tensor, &format](Index first, Index count, std::byte* bytes) {
                         find_rows(tensor, format, first, count, bytes);
                       });
  }
}

}  // namespace bitmill
