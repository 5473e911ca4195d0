#include "base/parallel.h"
#include "kernels/dense_tile.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

// A strip of b this deep stays in the second-level cache while the rows of a pass over it.
constexpr Index kDepth = 256;

void multiply(MatrixView c, Update update, Strided a, ConstMatrixView b) {
  Index first = 0;
  do {
    const Index depth = std::min(kDepth, b.rows - first);
    dense_product<FloatStep>(c, update, a, b.row_range(first, depth));
    if (update == Update::kReplace) update = Update::kAdd;
    a.data += depth * a.col_stride;
    first += depth;
  } while (first < b.rows);
}

template <bool Paired>
void gram_in(MatrixView c, Update update, ConstMatrixView x) {
  using Step = std::conditional_t<Paired, PairStep, FloatStep>;
  constexpr Index kRowsInStep = Paired ? 2 : 1;
  const Index strips = ceil_div(x.cols, kStrip);
  thread_local Buffer<float> storage;
  float* packed = storage.at_least(strips * kDepth * kStrip);
  for (Index first = 0; first < x.rows; first += kDepth * kRowsInStep) {
    const ConstMatrixView part = x.row_range(first, std::min(kDepth * kRowsInStep, x.rows - first));
    const Index steps = ceil_div(part.rows, kRowsInStep);
    const auto strip_at = [&](Index col) {
      return MatrixView(packed + col * steps, steps, kStrip);
    };
    parallel_ranges(x.cols, kStrip, [&](Index col, Index cols) {
      pack_strip<Paired>(part.col_range(col, cols), strip_at(col).data);
    });
    // The tallest columns of the triangle go first, so that threads finish together.
    parallel_for(strips, [&](Index task) {
      const Index col = (strips - 1 - task) * kStrip;
      const MatrixView column = c.col_range(col, std::min(kStrip, c.cols - col));
      for (Index row = 0; row <= col && row < c.rows; row += kStrip) {
        dense_strip<Step>(column.row_range(row, std::min(kStrip, c.rows - row)), update,
                          Strided::transpose_of(strip_at(row)), strip_at(col));
      }
    });
    if (update == Update::kReplace) update = Update::kAdd;
  }
}

void gram(MatrixView c, Update update, ConstMatrixView x, Precision precision) {
  if (precision == Precision::kBFloat16) return gram_in<kFastBFloat16>(c, update, x);
  gram_in<false>(c, update, x);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(DenseKernels, multiply, gram)
