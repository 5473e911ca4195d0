#include "kernels/dense_tile.simd.h"
#include "kernels/path_support.simd.h"
#include "kernels/product_path.h"

// Products with F32, F16 and BF16 weights. These stay in their file's order, so that a model can be
// streamed from its mapping; a piece at a time is transposed into the cache.
namespace bitmill::BITMILL_ISA {
namespace {

template <Storage S>
constexpr bool kPaired = S == Storage::kBF16 && kFastBFloat16;

// A token's activations are one row of 32-bit steps, padded with zeros to whole vectors and a
// little more, to keep the rows of a tile apart in the cache.
template <bool Paired>
constexpr Index encoded_steps(Index cols) {
  return round_up(ceil_div(cols, Paired ? 2 : 1), 16) + 16;
}

template <bool Paired>
void encode(const float* row, Index cols, Index /*place*/, std::byte* target) {
  for (Index i = 0; i < round_up(cols, Index{2} * kLanes); i += kLanes) {
    const Floats values = load_some(row + i, cols - i);
    if constexpr (Paired) {
      store_shorts(target + 2 * i, to_bfloat16(values));
    } else {
      store(target + 4 * i, values);
    }
  }
}

template <bool Paired>
constexpr Encoding kEncoding{1, [](Index cols) { return 4 * encoded_steps<Paired>(cols); },
                             encode<Paired>};

// The bytes of a row that make one step.
template <Storage S>
constexpr Index kStepBytes = S == Storage::kF32 || kPaired<S> ? 4 : 2;

template <Storage S>
BITMILL_INLINE Floats load_steps(const std::byte* source) {
  if constexpr (kStepBytes<S> == 4) return load(source);
  return S == Storage::kF16 ? load_halves(source) : load_bfloat16(source);
}

// Transposes a strip's share of each row, given as bytes, into a row of `out` for each step.
template <Storage S>
void transpose_strip(View<const std::byte> rows, Index prefetch_ahead, float* out) {
  constexpr Index kPiece = kLanes * kStepBytes<S>;
  for (Index first = 0; first < kStrip; first += kLanes) {
    for (Index at = 0; at < rows.cols; at += kPiece) {
      const std::byte* source = rows[first] + at;
      Index stride = rows.stride;
      std::byte edge[kLanes][kPiece];
      if (first + kLanes > rows.rows || at + kPiece > rows.cols) {
        std::memset(edge, 0, sizeof edge);
        for (Index row = 0; row < std::min<Index>(kLanes, rows.rows - first); ++row) {
          std::memcpy(edge[row], source + row * stride, std::min(kPiece, rows.cols - at));
        }
        source = edge[0];
        stride = kPiece;
      }
      float* target = out + at / kStepBytes<S> * kStrip + first;
      transposed(
          [&](Index row) BITMILL_INLINE_LAMBDA {
            __builtin_prefetch(source + row * stride + prefetch_ahead, 0, 2);
            return load_steps<S>(source + row * stride);
          },
          [&](Index step, Words column)
              BITMILL_INLINE_LAMBDA { store(target + step * kStrip, column); });
    }
  }
}

template <Storage S>
void run_strip(const Product& product, const std::byte* encoded, Index first_row) {
  using Step = std::conditional_t<kPaired<S>, PairStep, FloatStep>;
  constexpr Index kMostSteps = 512;
  const Weights& weights = *product.weights;
  const Index row_bytes = weights.format().bytes_for(weights.cols());
  const View<const std::byte> rows(weights.data() + first_row * row_bytes,
                                   std::min(kStrip, weights.rows() - first_row), row_bytes);
  const Index tokens = product.out.rows;
  const ConstMatrixView x(reinterpret_cast<const float*>(encoded), tokens,
                          encoded_steps<kPaired<S>>(weights.cols()));
  auto* columns = reinterpret_cast<float*>(prepared_weights.at_least(4 * kMostSteps * kStrip));
  const MatrixView totals(running_totals.at_least(tokens * kStrip), tokens, kStrip);

  const Index all_steps = ceil_div(row_bytes, kStepBytes<S>);
  for (Index first = 0; first < all_steps; first += kMostSteps) {
    const Index steps = std::min(kMostSteps, all_steps - first);
    const Index at = first * kStepBytes<S>;
    const Index bytes = std::min(steps * kStepBytes<S>, row_bytes - at);
    const bool last = first + steps == all_steps;
    transpose_strip<S>(rows.col_range(at, bytes), kLanes * row_bytes, columns);
    for (Index token = 0; token < tokens; token += kDenseRows) {
      const Index count = std::min<Index>(kDenseRows, tokens - token);
      if (last) prefetch_output(product, token, count, first_row, kStrip);
      dense_strip<Step>(
          totals.row_range(token, count), first == 0 ? Update::kReplace : Update::kAdd,
          Strided::of(x.row_range(token, count).col_range(first, steps)), {columns, steps, kStrip});
      if (last) finish(product, totals.row_range(token, count), token, first_row);
    }
  }
}

// For a few tokens, transposing would cost more than it saves, and rows are read as one stream.
template <Storage S>
void run_rows(const Product& product, const std::byte* encoded, Index first_row) {
  using Step = std::conditional_t<kPaired<S>, PairStep, FloatStep>;
  constexpr Index kPiece = kLanes * kStepBytes<S>;
  constexpr int kChains = 4;
  const Weights& weights = *product.weights;
  const Index row_bytes = weights.format().bytes_for(weights.cols());
  for (Index token = 0; token < product.out.rows; ++token) {
    const float* x =
        reinterpret_cast<const float*>(encoded) + token * encoded_steps<kPaired<S>>(weights.cols());
    float results[kLanes] = {};
    for (Index row = first_row; row < std::min(first_row + kLanes, weights.rows()); ++row) {
      const std::byte* bytes = weights.data() + row * row_bytes;
      Floats sums[kChains] = {};
      const auto add = [&](int chain, const std::byte* source, Index at) BITMILL_INLINE_LAMBDA {
        __builtin_prefetch(bytes + at + kPrefetchDistance);
        sums[chain] = Step::add(sums[chain], load_steps<S>(source), load(x + at / kStepBytes<S>));
      };
      Index at = 0;
      for (; at + kChains * kPiece <= row_bytes; at += kChains * kPiece) {
        unroll<kChains>(
            [&](int i) BITMILL_INLINE_LAMBDA { add(i, bytes + at + i * kPiece, at + i * kPiece); });
      }
      for (; at + kPiece <= row_bytes; at += kPiece) add(0, bytes + at, at);
      if (at < row_bytes) {
        std::byte edge[kPiece] = {};
        std::memcpy(edge, bytes + at, row_bytes - at);
        add(1, edge, at);
      }
      results[row - first_row] = sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    finish(product, {results, 1, kLanes}, token, first_row);
  }
}

template <Storage S>
ProductPath path_for(Index tokens) {
  if (tokens <= 3) return {&kEncoding<kPaired<S>>, kLanes, run_rows<S>};
  return {&kEncoding<kPaired<S>>, kStrip, run_strip<S>};
}

ProductPath choose_float_path(const Format& format, Index tokens) {
  if (format.storage == Storage::kF32) return path_for<Storage::kF32>(tokens);
  return format.storage == Storage::kF16 ? path_for<Storage::kF16>(tokens)
                                         : path_for<Storage::kBF16>(tokens);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(FloatProductKernels, choose_float_path)
