#include <algorithm>

#include "base/error.h"
#include "containers/packed/readers.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"
#include "kernels/hadamard.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

struct TrellisRows {
  TrellisShape shape;
  TrellisHash hash;
  Tensor coded;  // Its tiles come first.
  Tensor col_factors;
  Tensor row_factors;

  void operator()(Index first, MatrixView out) const {
    const RowKernels& kernels = dispatch<RowKernels>();
    const std::vector<float> of_cols = col_factors.to_floats();
    const std::vector<float> of_rows = row_factors.to_floats();
    const auto tiles = coded.read(0, coded.format->is_trellis() ? 1 : coded.rows());
    thread_local Matrix block;
    block.reshape(kTrellisBlock, shape.cols);
    for (Index row = first; row < first + out.rows; ++row) {
      if (row == first || row % kTrellisBlock == 0) {
        decode_tiles(tiles.get(), row - row % kTrellisBlock, block.view());
        mix_both_ways(block.view(), kTrellisBlock);
      }
      const std::span values = out.row(row - first);
      kernels.multiply(values, block[row % kTrellisBlock], of_cols.data());
      kernels.scale(values, values.data(), of_rows[row]);
    }
  }

  void decode_tiles(const std::byte* tiles, Index first_row, MatrixView block) const {
    const std::span values = trellis_values(hash);
    for (Index left = 0; left < shape.cols; left += kTrellisSide) {
      for (Index top = 0; top < block.rows; top += kTrellisSide) {
        const TileStates states =
            unpack_tile(tiles + shape.tile_at(first_row + top, left), shape.bits);
        for (Index step = 0; step < kTrellisSteps; ++step) {
          const auto [row, col] = trellis_place(step);
          block[top + row][left + col] = values[states[step]];
        }
      }
    }
  }
};

Tensor trellis_view(const TrellisRows& rows, std::vector<Index> shape) {
  Tensor values = computed(rows.coded, std::move(shape), rows);
  values.format = &widened_format(trellis_format(rows.shape.bits));
  return values;
}

}  // namespace

Tensor read_exl3(StoredModule& module) {
  const Tensor tiles = module.take(".trellis", "I16", 3);
  if (tiles.cols() % kTrellisSide != 0 || tiles.cols() > 8 * kTrellisSide) {
    fail_with_shape(tiles, "is not that of a whole number of bits, from 1 to 8");
  }
  const TrellisShape shape(tiles.shape[1] * kTrellisSide, tiles.shape[2] * kTrellisSide,
                           static_cast<int>(tiles.cols() / kTrellisSide));
  const Tensor col_factors = module.take(".suh", "", 1);
  const Tensor row_factors = module.take(".svh", "", 1);
  if (shape.col_factors_at() != tiles.bytes() || col_factors.cols() != shape.cols ||
      row_factors.cols() != shape.rows) {
    fail_with_shape(tiles, "is not that of whole blocks of 128 with a factor for each side");
  }
  TrellisHash hash = TrellisHash::kThreeInstructions;
  if (module.take_if_present(".mcg")) hash = TrellisHash::kMultiplied;
  if (module.take_if_present(".mul1")) hash = TrellisHash::kByteSum;
  return trellis_view({shape, hash, tiles, col_factors, row_factors}, {shape.cols, shape.rows});
}

Tensor decode_trellis(const Tensor& coded) {
  const TrellisShape shape(coded.rows(), coded.cols(), coded.format->trellis_bits);
  const Format& half = float_format(Storage::kF16);
  return trellis_view(
      {shape, kUsualHash, coded, piece_of(coded, shape.col_factors_at(), {shape.cols}, half),
       piece_of(coded, shape.row_factors_at(), {shape.rows}, half)},
      coded.shape);
}

}  // namespace bitmill
