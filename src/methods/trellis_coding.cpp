#include "methods/trellis_coding.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/half.h"
#include "base/parallel.h"
#include "formats/folder_formats.h"
#include "methods/error_feedback.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The size of normal values that the codebook, whose own is one, comes nearest to, by bits.
constexpr std::array kBestSizes{1.08F, 0.96F, 0.92F, 0.88F, 0.84F, 0.8F, 0.76F, 0.71F};

// The mean square of each row and of each column, once both are divided by their factors.
struct Energies {
  std::vector<float> rows;
  std::vector<float> cols;

  Energies(ConstMatrixView matrix, std::span<const float> row_factors,
           std::span<const float> col_factors)
      : rows(row_factors.size()), cols(col_factors.size()) {
    const RowKernels& kernels = dispatch<RowKernels>();
    std::vector<float> inverses(matrix.cols);
    for (Index col = 0; col < matrix.cols; ++col) inverses[col] = 1 / col_factors[col];
    std::vector<float> values(matrix.cols);
    for (Index row = 0; row < matrix.rows; ++row) {
      kernels.multiply(values, matrix[row], inverses.data());
      kernels.scale(values, values.data(), 1 / row_factors[row]);
      rows[row] = kernels.dot(values, values.data()) / static_cast<float>(cols.size());
      kernels.add_products(std::span(cols).first(matrix.cols), values.data(), values.data());
    }
    for (float& energy : cols) energy /= static_cast<float>(rows.size());
  }
};

// Multiplies each factor by a power of its value over their mean.
void lean(std::span<float> factors, std::span<const float> values, float power) {
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  if (!(mean > 0)) return;
  for (std::size_t i = 0; i < values.size(); ++i)
    factors[i] *= std::pow(static_cast<float>(values[i] / mean) + 0.01F, power);
}

// Brings each block's values to `size`, gives the factors random signs, and rounds them.
void settle(std::span<float> factors, std::span<const float> energies, float size) {
  std::mt19937 random(factors.size());
  for (std::size_t first = 0; first < factors.size(); first += kTrellisBlock) {
    const float energy =
        std::accumulate(&energies[first], &energies[first] + kTrellisBlock, 0.0F) / kTrellisBlock;
    for (float& factor : factors.subspan(first, kTrellisBlock)) {
      factor =
          Half::from(std::clamp(factor * std::sqrt(energy) / size, 0x1p-24F, kLargestHalf)).value();
      if (random() % 2 == 0) factor = -factor;
    }
  }
}

struct SideFactors {
  std::vector<float> rows;
  std::vector<float> cols;

  // The errors of a column or a row grow with its factor, and those of its neighbours with its
  // values. The powers lie between the best ones with and without error feedback.
  SideFactors(ConstMatrixView matrix, ConstMatrixView hessian, const TrellisShape& shape)
      : rows(shape.rows, 1), cols(shape.cols, 1) {
    const Energies plain(matrix, rows, cols);
    lean(rows, std::span(plain.rows).first(matrix.rows), 0.25F);
    lean(cols, std::span(plain.cols).first(matrix.cols), 0.375F);
    lean(cols, diagonal_of(hessian), -0.125F);
    settle(rows, Energies(matrix, rows, cols).rows, 1);
    settle(cols, Energies(matrix, rows, cols).cols, kBestSizes[shape.bits - 1]);
  }
};

// Each value times the factors of its row and its column, or divided by them; then padded and
// mixed.
Matrix mixed(ConstMatrixView values, std::vector<float> rows, std::vector<float> cols,
             bool divides) {
  const RowKernels& kernels = dispatch<RowKernels>();
  for (std::vector<float>* side : {&rows, &cols}) {
    for (float& factor : *side) factor = divides ? 1 / factor : factor;
  }
  Matrix result(std::ssize(rows), std::ssize(cols));
  parallel_ranges(result.rows(), kTrellisBlock, [&](Index first, Index count) {
    for (Index row = first; row < std::min(first + count, values.rows); ++row) {
      const std::span out = result.view().row(row).first(values.cols);
      kernels.multiply(out, values[row], cols.data());
      kernels.scale(out, out.data(), rows[row]);
    }
    mix_both_ways(result.view().row_range(first, count), kTrellisBlock);
  });
  return result;
}

// From the grid's rows, whose levels are what each step adds to its stream.
void pack_tiles(const Format& format, const std::byte* rows, Index first_row,
                const TrellisShape& shape, std::byte* tiles) {
  std::array<Block, kTrellisSide> blocks;
  for (Index col = 0; col < shape.cols; col += kTrellisSide) {
    for (Index row = 0; row < kTrellisSide; ++row) {
      format.unpack(rows + format.bytes_for((first_row + row) * shape.cols + col), blocks[row]);
    }
    TileStates states;
    for (Index step = 0; step < kTrellisSteps; ++step) {
      const TilePlace place = trellis_place(step);
      states[step] =
          blocks[place.row].levels[col % kCodeBlock + place.col] + (1 << (shape.bits - 1));
    }
    pack_tile(states, shape.bits, tiles + shape.tile_at(first_row, col));
  }
}

}  // namespace

std::vector<std::byte> code_trellis(ConstMatrixView matrix, ConstMatrixView hessian,
                                    Damping damping, int bits) {
  const DeviceScope scope(cpu_device());
  const TrellisShape shape(matrix.rows, matrix.cols, bits);
  const SideFactors factors(matrix, hessian, shape);
  // Damping goes by each true column, so it comes before the mixing.
  Matrix moments(hessian.rows, hessian.cols);
  cpu_device().copy(hessian, moments.view());
  const std::vector<float> diagonal = damped(diagonal_of(hessian), damping);
  for (Index i = 0; i < hessian.rows; ++i) moments[i][i] = std::max(diagonal[i], 1e-20F);
  moments = mixed(moments.view(), factors.cols, factors.cols, /*divides=*/false);
  const auto feedback =
      ErrorFeedback::make(moments.view(), {.of_mean = 0.005F}, {}, {kTrellisSide});
  if (!feedback) fail("its Hessian cannot be factored");
  moments = {};

  const auto grid = make_grid(trellis_format(bits));
  std::vector<std::byte> rows(grid->format().bytes_for(shape.rows * shape.cols));
  feedback->quantize(*grid, mixed(matrix, factors.rows, factors.cols, /*divides=*/true).view(),
                     rows.data());
  std::vector<std::byte> bytes(shape.bytes());
  parallel_ranges(shape.rows, kTrellisSide, [&](Index first, Index) {
    pack_tiles(grid->format(), rows.data(), first, shape, bytes.data());
  });
  store_floats(float_format(Storage::kF16), factors.cols, &bytes[shape.col_factors_at()]);
  store_floats(float_format(Storage::kF16), factors.rows, &bytes[shape.row_factors_at()]);
  return bytes;
}

}  // namespace bitmill
