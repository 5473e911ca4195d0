#include "methods/factor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/parallel.h"
#include "methods/cholesky.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

bool is_finite(std::span<const float> values) {
  return find_beyond(values, std::numeric_limits<float>::max()) < 0;
}

// Tiles, from the least important up.
std::vector<Index> order_columns(const std::vector<float>& diagonal, Index tile) {
  std::vector<std::pair<float, Index>> tiles;
  for (Index first = 0; first < std::ssize(diagonal); first += tile) {
    tiles.emplace_back(std::accumulate(&diagonal[first], &diagonal[first] + tile, 0.0F), first);
  }
  std::sort(tiles.begin(), tiles.end());
  std::vector<Index> order;
  for (const auto& [importance, first] : tiles) {
    for (Index i = 0; i < tile; ++i) order.push_back(first + i);
  }
  return order;
}

// Copies the Hessian's upper triangle, with a new diagonal, in a new order.
void reorder(ConstMatrixView hessian, const std::vector<float>& diagonal,
             const std::vector<Index>& order, Matrix& result) {
  const Index size = hessian.rows;
  result.reshape(size, size);
  std::vector<Index> place_of(size);
  for (Index place = 0; place < size; ++place) place_of[order[place]] = place;
  // Whole rows are assembled a few at a time, so that the triangle's columns are read in lines.
  constexpr Index kRowsAtOnce = 16;
  parallel_ranges(size, kRowsAtOnce, [&](Index first, Index count) {
    thread_local Matrix whole;
    whole.reshape(kRowsAtOnce, size);
    for (Index col = 0; col < first + count; ++col) {
      for (Index i = 0; i < count; ++i) whole[i][col] = hessian[col][first + i];
    }
    for (Index row = first; row < first + count; ++row) {
      float* source = whole[row - first];
      std::copy(hessian[row] + row, hessian[row] + size, source + row);
      source[row] = diagonal[row];
      float* target = result[place_of[row]];
      for (Index place = place_of[row]; place < size; ++place) target[place] = source[order[place]];
    }
  });
}

// Multiplies the rows of one tile, right of its diagonal block, by the inverse of that block.
void normalize_tile(Factor& factor, Index first, Index tile) {
  const RowKernels& kernels = dispatch<RowKernels>();
  Matrix& r = factor.feedback;
  const Index end = first + tile;
  for (Index place = end - 1; place >= first; --place) {
    float& weight = factor.weights[factor.order[place]];
    for (Index above = first; above <= place; ++above) weight += r[above][place] * r[above][place];
    const std::span later = r.view().row(place).subspan(end);
    for (Index below = place + 1; below < end; ++below) {
      kernels.combine(later, later.data(), 1, r[below] + end, -r[place][below]);
    }
    kernels.scale(later, later.data(), 1 / r[place][place]);
  }
}

// Leaves R in the accelerator's memory.
bool factor_on(Accelerator& accelerator, ConstMatrixView hessian,
               const std::vector<float>& diagonal, Factor& factor) {
  factor.feedback = Matrix(hessian.rows, hessian.rows, accelerator);
  return accelerator.factor(hessian, diagonal, factor.order, factor.feedback.view()) &&
         is_finite(diagonal_of(factor.feedback.view()));
}

bool prepare(ConstMatrixView hessian, const std::vector<float>& diagonal, Tiles tiles,
             Factor& factor) {
  factor.order = order_columns(diagonal, tiles.adjacent ? tiles.size : 1);
  factor.weights.assign(hessian.rows, 0);
  if (Accelerator* accelerator = active_device().accelerator()) {
    if (!factor_on(*accelerator, hessian, diagonal, factor)) return false;
    if (tiles.size == 1 && tiles.adjacent) {
      const std::vector<float> pivots = diagonal_of(factor.feedback.view());
      for (Index place = 0; place < hessian.rows; ++place) {
        factor.weights[factor.order[place]] = pivots[place] * pivots[place];
      }
      factor.accelerator = accelerator;
      return true;
    }
    // Codebooks and waves of rows are rounded on the processor.
    factor.feedback = accelerator->to_host(std::move(factor.feedback));
  } else {
    reorder(hessian, diagonal, factor.order, factor.feedback);
    if (!factor_cholesky(factor.feedback)) return false;
  }
  parallel_ranges(hessian.rows, tiles.size,
                  [&](Index first, Index count) { normalize_tile(factor, first, count); });
  return true;
}

}  // namespace

Damping broad_damping(Index cols, Index tokens) {
  const float scarcity = std::min(static_cast<float>(cols) / static_cast<float>(tokens), 0.25F);
  return {.of_median = kBroadDamping.of_median + 4 * scarcity,
          .of_itself = kBroadDamping.of_itself + scarcity};
}

std::vector<float> diagonal_of(ConstMatrixView matrix) {
  std::vector<float> diagonal(matrix.rows);
  active_device().copy(ConstMatrixView(matrix.data, matrix.rows, 1, matrix.stride + 1),
                       MatrixView(diagonal.data(), matrix.rows, 1));
  return diagonal;
}

std::vector<float> damped(std::vector<float> diagonal, Damping damping,
                          std::span<const float> importance) {
  std::vector<float> sorted = diagonal;
  std::sort(sorted.begin(), sorted.end());
  const auto mean = static_cast<float>(std::accumulate(sorted.begin(), sorted.end(), 0.0) /
                                       static_cast<double>(sorted.size()));
  // The last term serves a Hessian of which most is zero.
  const float floor =
      damping.of_mean * mean + damping.of_median * sorted[sorted.size() / 2] + 1e-7F * mean;
  const double other_mean = std::accumulate(importance.begin(), importance.end(), 0.0) /
                            static_cast<double>(sorted.size());
  for (std::size_t i = 0; i < diagonal.size(); ++i) {
    const float itself =
        other_mean > 0 ? static_cast<float>(importance[i] / other_mean) * mean : diagonal[i];
    diagonal[i] += damping.of_itself * itself + floor;
  }
  return diagonal;
}

std::optional<Factor> make_factor(ConstMatrixView moments, Damping damping, Tiles tiles,
                                  std::span<const float> importance) {
  const std::vector<float> diagonal = diagonal_of(moments);
  if (!is_finite(diagonal)) return std::nullopt;
  Factor factor;
  for (const float more : {0.0F, 0.1F, 1.0F}) {
    Damping raised = damping;
    raised.of_itself += more;
    if (prepare(moments, damped(diagonal, raised, importance), tiles, factor)) return factor;
  }
  return std::nullopt;
}

}  // namespace bitmill
