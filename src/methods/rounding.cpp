#include "methods/rounding.h"

#include <algorithm>
#include <array>
#include <cassert>

#include "base/parallel.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {

void find_errors(const Format& format, const std::byte* bytes, ConstMatrixView rows,
                 MatrixView errors) {
  for (Index row = 0; row < rows.rows; ++row, bytes += format.bytes_for(rows.cols)) {
    dequantize(format, bytes, errors.row(row));
    dispatch<RowKernels>().combine(errors.row(row), rows[row], 1, errors[row], -1);
  }
}

void SlabRounding::quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const {
  assert(grid.format().fits(rows.cols));
  parallel_ranges(rows.rows, kSlabRows, [&](Index first, Index count) {
    thread_local Codes codes;
    codes.reshape(grid.format().layout, rows.cols);
    choose(grid, rows.row_range(first, count), codes);
    grid.pack(codes, count, bytes + first * grid.format().bytes_for(rows.cols));
  });
}

NearestRounding::NearestRounding(std::span<const float> importance)
    : weights_(importance.begin(), importance.end()) {
  if (weights_.empty()) return;
  // A column that the calibration text left idle may matter to other text.
  std::vector<float> sorted = weights_;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::nth_element(sorted.begin(), median, sorted.end());
  for (float& weight : weights_) weight += 0.02F * *median;
}

void NearestRounding::choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const {
  // A block at a time, so that the search runs in the cache.
  thread_local Buffer<float> slab;
  thread_local std::vector<float> equal;
  const Index block = grid.format().reach_in(rows.cols);
  slab.at_least(block * kSlabRows);
  equal.resize(block, 1);
  for (Index col = 0; col < rows.cols; col += block) {
    make_slab(rows.col_range(col, block), slab.data());
    grid.fit(col, slab.data(), weights_.empty() ? equal.data() : &weights_[col],
             /*restored_gain=*/0, codes);
  }
}

}  // namespace bitmill
