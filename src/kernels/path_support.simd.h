#pragma once

#include <algorithm>

#include "kernels/product.h"
#include "simd/simd.h"

namespace bitmill::BITMILL_ISA {

using namespace simd;

template <Finish kFinish>
BITMILL_INLINE Floats finished(Floats result, const float* out, Index count) {
  if constexpr (kFinish == Finish::kAdd) return result + load_some(out, count);
  if constexpr (kFinish == Finish::kGate) return result * load_some(out, count);
  if constexpr (kFinish == Finish::kSilu) return result / (1.0F + exp(-result));
  if constexpr (kFinish == Finish::kGelu) {
    // The tanh form, by way of (1 + tanh y) / 2 = 1 / (1 + exp(-2y)).
    return result / (1.0F + exp(result * (result * result * -0.0713548163F - 1.59576912F)));
  }
  return result;
}

// Writes results that are laid out as a row for each token, starting at these two places.
inline void finish(const Product& product, ConstMatrixView results, Index first_token,
                   Index first_row) {
  const Index tokens = std::min(results.rows, product.out.rows - first_token);
  const Index rows = std::min(results.cols, product.weights->rows() - first_row);
  const float* bias = product.bias == nullptr ? nullptr : product.bias + first_row;
  const auto write = [&]<Finish kFinish>() {
    for (Index token = 0; token < tokens; ++token) {
      const float* source = results[token];
      float* out = product.out[first_token + token] + first_row;
      each_vector(rows, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
        Floats result = load(source + i);
        if (bias != nullptr) result += load_some(bias + i, left);
        store_some(out + i, finished<kFinish>(result, out + i, left), left);
      });
    }
  };
  switch (product.finish) {
    case Finish::kStore:
      return write.operator()<Finish::kStore>();
    case Finish::kAdd:
      return write.operator()<Finish::kAdd>();
    case Finish::kSilu:
      return write.operator()<Finish::kSilu>();
    case Finish::kGelu:
      return write.operator()<Finish::kGelu>();
    case Finish::kGate:
      return write.operator()<Finish::kGate>();
  }
}

// Asks for the part of the output that `finish` will touch, which is seldom in a near cache.
inline void prefetch_output(const Product& product, Index first_token, Index tokens,
                            Index first_row, Index rows) {
  const Index last_token = std::min(first_token + tokens, product.out.rows);
  for (Index token = first_token; token < last_token; ++token) {
    prefetch(product.out[token] + first_row, rows);
  }
}

// How far ahead of a stream of weights to fetch, in bytes. Measured: half as far loses a tenth of
// the bandwidth, and twice as far gains nothing.
inline constexpr Index kPrefetchDistance = 8192;

// Per-thread space that the paths of all formats share.
inline thread_local Buffer<std::byte> prepared_weights;
inline thread_local Buffer<float> running_totals;

}  // namespace bitmill::BITMILL_ISA
