#include "kernels/gradients.h"

#include <cmath>
#include <vector>

#include "base/parallel.h"
#include "kernels/dense_tile.simd.h"
#include "kernels/heads.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

// A row of `gradients` in the steps that the tile takes, as its left operand.
ConstMatrixView in_steps(ConstMatrixView gradients) {
  if constexpr (!kFastBFloat16) return gradients;
  thread_local Matrix storage;
  storage.reshape(gradients.rows, ceil_div(gradients.cols, 2));
  const MatrixView pairs = storage.view();
  parallel_ranges(gradients.rows, 32, [&](Index first, Index count) {
    for (Index token = first; token < first + count; ++token) {
      for (Index i = 0; i < gradients.cols; i += kLanes) {
        store_shorts(pairs[token] + i / 2,
                     to_bfloat16(load_some(gradients[token] + i, gradients.cols - i)));
      }
    }
  });
  return pairs;
}

// A weight's row is a step of this product, so nothing is transposed: each task decodes its own
// columns, a piece at a time.
void multiply(ConstMatrixView gradients, StoredRows weights, Update update, MatrixView out) {
  using Step = std::conditional_t<kFastBFloat16, PairStep, FloatStep>;
  constexpr Index kRowsInStep = kFastBFloat16 ? 2 : 1;
  constexpr Index kPieceRows = 512;
  const Format& format = *weights.format;
  const ConstMatrixView left = in_steps(gradients);
  const Index row_bytes = format.bytes_for(weights.cols);
  const Index task_cols = round_up(weights.cols >= 1024 ? 256 : kStrip, format.block_size);
  parallel_ranges(weights.cols, task_cols, [&](Index first_col, Index cols) {
    thread_local Matrix decoded;
    thread_local Buffer<float> strip;
    strip.at_least(kPieceRows * kStrip);
    for (Index first = 0; first < gradients.cols; first += kPieceRows) {
      decoded.reshape(std::min(kPieceRows, gradients.cols - first), cols);
      const std::byte* stored = weights.bytes + first * row_bytes + format.bytes_for(first_col);
      for (Index row = 0; row < decoded.rows(); ++row, stored += row_bytes) {
        prefetch(stored + 8 * row_bytes, format.bytes_for(cols));
        dequantize(format, stored, decoded.view().row(row));
      }
      const Index steps = ceil_div(decoded.rows(), kRowsInStep);
      for (Index col = 0; col < cols; col += kStrip) {
        const Index count = std::min(kStrip, cols - col);
        pack_strip<kFastBFloat16>(decoded.view().col_range(col, count), strip.data());
        dense_strip<Step>(out.col_range(first_col + col, count), first == 0 ? update : Update::kAdd,
                          Strided::of(left.col_range(first / kRowsInStep, steps)),
                          {strip.data(), steps, kStrip});
      }
    }
  });
}

void normalize(const Norm& norm, const float* in, const float* out_gradient, float* in_gradient) {
  const Index count = norm.weights.size();
  const auto mean_of = [&](const auto& term) {
    Floats sums{};
    each_vector(count, [&](Index i, Index left) BITMILL_INLINE_LAMBDA { sums += term(i, left); });
    return sum_of(sums) / static_cast<float>(count);
  };
  const auto weighted = [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    return load_some(out_gradient + i, left) * load_some(&norm.weights[i], left);
  };
  const float mean =
      norm.centred ? mean_of([&](Index i, Index left) { return load_some(in + i, left); }) : 0;
  const auto centred = [&](Index i, Index left)
                           BITMILL_INLINE_LAMBDA { return load_some(in + i, left, mean) - mean; };
  const float variance = norm.epsilon + mean_of([&](Index i, Index left) {
                           return centred(i, left) * centred(i, left);
                         });
  const float along =
      mean_of([&](Index i, Index left) { return weighted(i, left) * centred(i, left); }) / variance;
  const float shift = norm.centred ? mean_of(weighted) : 0;
  const float factor = 1 / std::sqrt(variance);
  each_vector(count, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    const Floats own = (weighted(i, left) - shift - centred(i, left) * along) * factor;
    store_some(in_gradient + i, load_some(in_gradient + i, left) + own, left);
  });
}

// Both activations are x / (1 + exp(-y)), with y a polynomial in x.
void activate(Finish finish, ConstMatrixView raw, MatrixView inner, MatrixView raw_gradients) {
  const bool gated = raw.cols > inner.cols;
  const float linear = finish == Finish::kGelu ? 1.59576912F : 1;
  const float cubic = finish == Finish::kGelu ? 0.0713548163F : 0;
  parallel_for(inner.rows, [&](Index token) {
    each_vector(inner.cols, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
      const Floats x = load_some(raw[token] + i, left);
      const Floats share = 1.0F / (1.0F + exp(-x * (x * x * cubic + linear)));
      const Floats slope = share + x * share * (1.0F - share) * (x * x * (3 * cubic) + linear);
      const Floats other = gated ? load_some(raw[token] + inner.cols + i, left) : broadcast(1.0F);
      const Floats gradient = load_some(inner[token] + i, left);
      store_some(raw_gradients[token] + i, gradient * other * slope, left);
      if (gated) store_some(raw_gradients[token] + inner.cols + i, gradient * x * share, left);
      store_some(inner[token] + i, x * share * other, left);
    });
  });
}

// One text, for one key head and the query heads that share it.
class HeadGradients {
 public:
  HeadGradients(const Attention& job, ConstMatrixView out_gradients, MatrixView gradients)
      : job_(job), out_gradients_(out_gradients), gradients_(gradients) {}

  void run(Index first_row, Index tokens, Index key_head) {
    first_row_ = first_row;
    const Index col = key_head * size_;
    gather_keys(tokens, col);
    const Index sharing = job_.queries.cols / job_.keys.cols;
    for (Index head = key_head * sharing; head < (key_head + 1) * sharing; ++head) {
      for (Index first = 0; first < tokens; first += kQueryTile) {
        run_queries(head * size_, first, std::min(kQueryTile, tokens - first));
      }
    }
    for (Index token = 0; token < tokens; ++token) {
      float* out = gradients_[first_row + token] + job_.queries.cols + col;
      unprepare(scratch_.key_gradients[token], job_.keys[first_row + token] + col, job_.key_norm,
                token, 1, out);
      std::copy_n(scratch_.value_gradients[token], size_, out + job_.keys.cols);
    }
  }

 private:
  static constexpr Index kQueryTile = 48;

  struct Scratch {
    Matrix keys, keys_across, values_across, key_gradients, value_gradients;
    Matrix queries, given, weights, score_gradients, capped;
  };
  static Scratch& this_threads_scratch() {
    thread_local Scratch scratch;
    return scratch;
  }

  void gather_keys(Index tokens, Index col) {
    Scratch& s = scratch_;
    for (Matrix* matrix : {&s.keys, &s.key_gradients, &s.value_gradients}) {
      matrix->reshape(tokens, size_);
      std::fill_n((*matrix)[0], tokens * matrix->view().stride, 0.0F);
    }
    s.keys_across.reshape(size_, tokens);
    s.values_across.reshape(size_, tokens);
    for (Index token = 0; token < tokens; ++token) {
      prepare_head(job_, job_.keys[first_row_ + token] + col, job_.key_norm, token, 1,
                   s.keys[token]);
      const float* value = job_.values[first_row_ + token] + col;
      for (Index i = 0; i < size_; ++i) {
        s.keys_across[i][token] = s.keys[token][i];
        s.values_across[i][token] = value[i];
      }
    }
  }

  void run_queries(Index col, Index first, Index count) {
    Scratch& s = scratch_;
    const Index seen = first + count;
    const float factor = job_.score_factor();
    s.queries.reshape(count, size_);
    s.given.reshape(count, size_);
    s.weights.reshape(count, seen);
    s.score_gradients.reshape(count, seen);
    s.capped.reshape(1, seen);
    for (Index i = 0, row = first_row_ + first; i < count; ++i, ++row) {
      prepare_head(job_, job_.queries[row] + col, job_.query_norm, first + i, factor, s.queries[i]);
      std::copy_n(out_gradients_[row] + col, size_, s.given[i]);
    }
    dense_product<FloatStep>(s.weights.view(), Update::kReplace, Strided::of(s.queries.view()),
                             s.keys_across.view().col_range(0, seen));
    dense_product<FloatStep>(s.score_gradients.view(), Update::kReplace,
                             Strided::of(s.given.view()),
                             s.values_across.view().col_range(0, seen));
    for (Index i = 0; i < count; ++i) {
      float* weights = s.weights[i];
      float* gradients = s.score_gradients[i];
      cap_scores(job_, s.weights.view().row(i));
      if (job_.cap > 0) std::copy_n(weights, seen, s.capped[0]);
      hide_scores(weights, job_.first_seen(first + i));
      const float inverse = 1 / weigh(weights, first + i + 1, seen);
      const float mean = inverse * dispatch<RowKernels>().dot(s.weights.view().row(i), gradients);
      for (Index key = 0; key < seen; key += kLanes) {
        const Floats weight = load(weights + key) * inverse;
        store(weights + key, weight);
        const Floats saturation =
            job_.cap > 0 ? load_some(s.capped[0] + key, seen - key) / job_.cap : Floats{};
        store(gradients + key,
              weight * (load(gradients + key) - mean) * (1.0F - saturation * saturation));
      }
    }
    dense_product<FloatStep>(s.value_gradients.view().row_range(0, seen), Update::kAdd,
                             Strided::transpose_of(s.weights.view()), s.given.view());
    dense_product<FloatStep>(s.key_gradients.view().row_range(0, seen), Update::kAdd,
                             Strided::transpose_of(s.score_gradients.view()), s.queries.view());
    // The queries have done their work, and their place takes their gradients.
    dense_product<FloatStep>(s.queries.view(), Update::kReplace,
                             Strided::of(s.score_gradients.view()),
                             s.keys.view().row_range(0, seen));
    for (Index i = 0, row = first_row_ + first; i < count; ++i, ++row) {
      unprepare(s.queries[i], job_.queries[row] + col, job_.query_norm, first + i, factor,
                gradients_[row] + col);
    }
  }

  // Back through prepare_head.
  void unprepare(const float* gradient, const float* head, const Norm* norm, Index position,
                 float factor, float* out) const {
    float unrotated[kLargestHeadSize];
    rotate_head(job_, gradient, position, -1, factor, unrotated);
    if (norm == nullptr) {
      std::copy_n(unrotated, size_, out);
    } else {
      std::fill_n(out, size_, 0.0F);
      normalize(*norm, head, unrotated, out);
    }
  }

  const Attention& job_;
  ConstMatrixView out_gradients_;
  MatrixView gradients_;
  Index size_ = job_.head_size;
  Index first_row_ = 0;
  Scratch& scratch_ = this_threads_scratch();
};

void attend(const Attention& job, ConstMatrixView out_gradients, MatrixView gradients) {
  std::vector<Index> first_rows{0};
  for (const Segment& text : job.segments) first_rows.push_back(first_rows.back() + text.tokens);
  const Index key_heads = job.keys.cols / job.head_size;
  parallel_for(std::ssize(job.segments) * key_heads, [&](Index task) {
    const Index text = task / key_heads;
    HeadGradients(job, out_gradients, gradients)
        .run(first_rows[text], job.segments[text].tokens, task % key_heads);
  });
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(GradientKernels, multiply, normalize, activate, attend)
