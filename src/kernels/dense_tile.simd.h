#pragma once

#include <algorithm>
#include <array>

#include "kernels/dense.h"
#include "simd/simd.h"

// The inner loop of every floating-point product: weights, attention, Hessians and the solver.
namespace bitmill::BITMILL_ISA {

using namespace simd;

inline constexpr int kDenseRows = 6;
inline constexpr int kDenseVectors = kRegisters / 8;
// The columns of b that one tile covers.
inline constexpr Index kStrip = Index{kDenseVectors} * kLanes;

struct FloatStep {
  using Element = float;
  static BITMILL_INLINE Floats get(const float* b) { return load(b); }
  static BITMILL_INLINE Floats add(Floats sum, Floats a, Floats b) { return fma(a, b, sum); }
};

struct HalfStep : FloatStep {
  using Element = Half;
  static BITMILL_INLINE Floats get(const Half* b) { return load_halves(b); }
};

// Each "float" of a and b is two BF16 values, from adjacent steps. Only with kFastBFloat16.
struct PairStep : FloatStep {
  template <class Vector>
  static BITMILL_INLINE Vector add(Vector sum, Vector a, Vector b) {
    return dot_bfloat16(sum, as<Words>(a), as<Words>(b));
  }
};

template <class Step, int Rows, int Vectors>
void dense_tile(float* c, Index c_stride, Update update, Strided a, const typename Step::Element* b,
                Index b_stride, Index steps) {
  Floats sums[Rows][Vectors] = {};
  const float* column = a.data;
#pragma GCC unroll 2
  for (Index step = 0; step < steps; ++step, column += a.col_stride, b += b_stride) {
    Floats right[Vectors];
    unroll<Vectors>([&](Index v) BITMILL_INLINE_LAMBDA { right[v] = Step::get(b + v * kLanes); });
    unroll<Rows>([&](int r) BITMILL_INLINE_LAMBDA {
      const Floats left = as<Floats>(broadcast(read_as<std::uint32_t>(column + r * a.row_stride)));
      unroll<Vectors>(
          [&](int v) BITMILL_INLINE_LAMBDA { sums[r][v] = Step::add(sums[r][v], left, right[v]); });
    });
  }
  const auto write = [&](const auto& combine) BITMILL_INLINE_LAMBDA {
    unroll<Rows * Vectors>([&](Index i) BITMILL_INLINE_LAMBDA {
      float* target = c + i / Vectors * c_stride + i % Vectors * kLanes;
      store(target, combine(target, sums[i / Vectors][i % Vectors]));
    });
  };
  if (update == Update::kReplace) {
    write([](const float*, Floats sum) BITMILL_INLINE_LAMBDA { return sum; });
  } else {
    const Floats sign = broadcast(update == Update::kAdd ? 1.0F : -1.0F);
    write([&](const float* old, Floats sum)
              BITMILL_INLINE_LAMBDA { return fma(sum, sign, load(old)); });
  }
}

// Copies some columns of x to `strip`, a row of which takes two of x if `Paired`.
template <bool Paired>
void pack_strip(ConstMatrixView x, float* strip) {
  for (Index row = 0; row < x.rows; row += Paired ? 2 : 1, strip += kStrip) {
    for (Index col = 0; col < kStrip; col += kLanes) {
      const Floats first = load_some(x[row] + col, x.cols - col);
      if constexpr (Paired) {
        const Floats second = load_some(x[row + 1] + col, row + 1 < x.rows ? x.cols - col : 0);
        store(strip + col, to_bfloat16(first) | to_bfloat16(second) << 16);
      } else {
        store(strip + col, first);
      }
    }
  }
}

// Updates c, which is at most kStrip wide, with a times b.
template <class Step>
void dense_strip(MatrixView c, Update update, Strided a, View<const typename Step::Element> b) {
  static constexpr auto kTiles = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{dense_tile<Step, I / kDenseVectors + 1, I % kDenseVectors + 1>...};
  }(std::make_integer_sequence<int, kDenseRows * kDenseVectors>{});
  const Index vectors = ceil_div(c.cols, kLanes);
  for (Index row = 0; row < c.rows; row += kDenseRows, a.data += kDenseRows * a.row_stride) {
    const Index rows = std::min<Index>(kDenseRows, c.rows - row);
    if (update != Update::kReplace) {
      for (Index r = row; r < row + rows; ++r) prefetch(c[r], c.cols);
    }
    kTiles[(rows - 1) * kDenseVectors + vectors - 1](c[row], c.stride, update, a, b.data, b.stride,
                                                     b.rows);
  }
}

// The same for any width.
template <class Step>
void dense_product(MatrixView c, Update update, Strided a, View<const typename Step::Element> b) {
  for (Index col = 0; col < c.cols; col += kStrip) {
    const Index cols = std::min(kStrip, c.cols - col);
    dense_strip<Step>(c.col_range(col, cols), update, a, b.col_range(col, cols));
  }
}

}  // namespace bitmill::BITMILL_ISA
