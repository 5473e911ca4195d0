#include "kernels/attention.h"

#include <cassert>
#include <vector>

#include "base/parallel.h"
#include "kernels/dense_tile.simd.h"
#include "kernels/heads.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

// The queries that pass over a tile of keys, or a stretch of values, while it is in the first-level
// cache. Their scores stay in the second.
constexpr Index kQueryTile = 24;
constexpr Index kValueStretch = 128;
constexpr Index kTaskTokens = 2 * KvCache::kKeyTile;
// One head's part of successive rows is too scattered for the processor to foresee.
constexpr Index kRowsAhead = 8;

// Some of a segment's tokens, for one key head and the query heads that share it.
struct Piece {
  KvCache* cache;
  Index head;
  Index first_row;
  Index position;
  Index tokens;
};

BITMILL_INLINE Floats within_half(Floats values) {
  return min(broadcast(kLargestHalf), max(broadcast(-kLargestHalf), values));
}

void append(const Attention& job, const Piece& piece) {
  if (job.is_cached) return;
  const Index size = job.head_size;
  const View<Half> values = piece.cache->values(piece.head);
  for (Index token = 0; token < piece.tokens; ++token) {
    const Index row = piece.first_row + token;
    if (token + kRowsAhead < piece.tokens) {
      prefetch(job.keys[row + kRowsAhead] + piece.head * size, size);
      prefetch(job.values[row + kRowsAhead] + piece.head * size, size);
    }
    float key[kLargestHeadSize];
    prepare_head(job, job.keys[row] + piece.head * size, job.key_norm, piece.position + token, 1,
                 key);
    const float* value = job.values[row] + piece.head * size;
    float normalized[kLargestHeadSize];
    if (job.value_norm != nullptr) {
      dispatch<RowKernels>().normalize(*job.value_norm, value, normalized);
      value = normalized;
    }
    Half halves[kLargestHeadSize];
    each_vector(size, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
      store_halves(halves + i, within_half(load(key + i)));
      store_halves(values[piece.position + token] + i, within_half(load_some(value + i, left)));
    });
    const View<Half> keys = piece.cache->keys(piece.head, piece.position + token);
    for (Index i = 0; i < size; ++i) keys[i][0] = halves[i];
  }
}

// `first` and `count` number the piece's queries token by token, and head by head within a token.
void attend_tile(const Attention& job, const Piece& piece, Index first, Index count) {
  thread_local Matrix queries;
  thread_local Matrix scores;
  const Index size = job.head_size;
  const Index sharing = job.queries.cols / job.keys.cols;
  const auto visible = [&](Index i) { return piece.position + (first + i) / sharing + 1; };
  const auto row_of = [&](Index i) { return piece.first_row + (first + i) / sharing; };
  const auto col_of = [&](Index i) {
    return (piece.head * sharing + (first + i) % sharing) * size;
  };
  // Scores are for the keys from `start` on.
  const Index start = job.first_seen(visible(0) - 1) / KvCache::kKeyTile * KvCache::kKeyTile;
  const Index total = visible(count - 1) - start;
  queries.reshape(kQueryTile, size);
  scores.reshape(kQueryTile, piece.cache->capacity());
  const MatrixView q = queries.view().row_range(0, count);
  const MatrixView weights = scores.view().row_range(0, count);

  const float factor = job.score_factor();
  for (Index i = 0; i < count; ++i) {
    prepare_head(job, job.queries[row_of(i)] + col_of(i), job.query_norm, visible(i) - 1, factor,
                 q[i]);
  }
  for (Index key = 0; key < total; key += KvCache::kKeyTile) {
    const Index keys = std::min(KvCache::kKeyTile, total - key);
    dense_product<HalfStep>(weights.col_range(key, keys), Update::kReplace, Strided::of(q),
                            piece.cache->keys(piece.head, start + key));
  }
  float sums[kQueryTile];
  for (Index i = 0; i < count; ++i) {
    if (first + kQueryTile + i < piece.tokens * sharing)
      prefetch(job.queries[row_of(kQueryTile + i)] + col_of(kQueryTile + i), size);
    prefetch(job.out[row_of(i)] + col_of(i), size);
    cap_scores(job, weights.row(i).first(visible(i) - start));
    hide_scores(weights[i], job.first_seen(visible(i) - 1) - start);
    sums[i] = weigh(weights[i], visible(i) - start, total);
  }

  // The queries have done their work, and their place takes the results.
  const View<Half> values = piece.cache->values(piece.head);
  for (Index key = 0; key < total; key += kValueStretch) {
    const Index keys = std::min(kValueStretch, total - key);
    dense_product<HalfStep>(q, key == 0 ? Update::kReplace : Update::kAdd,
                            Strided::of(weights.col_range(key, keys)),
                            values.row_range(start + key, keys));
  }
  for (Index i = 0; i < count; ++i) {
    float* out = job.out[row_of(i)] + col_of(i);
    const float inverse = 1 / sums[i];
    each_vector(size, [&](Index j, Index left) BITMILL_INLINE_LAMBDA {
      store_some(out + j, load(q[i] + j) * inverse, left);
    });
  }
}

void attend_piece(const Attention& job, const Piece& piece) {
  const Index queries = piece.tokens * (job.queries.cols / job.keys.cols);
  for (Index first = 0; first < queries; first += kQueryTile) {
    attend_tile(job, piece, first, std::min(kQueryTile, queries - first));
  }
}

void attend(const Attention& job) {
  std::vector<Piece> pieces;
  bool divided = false;
  Index first_row = 0;
  for (const Segment& segment : job.segments) {
    assert(segment.position + segment.tokens <= segment.cache->capacity());
    for (Index head = 0; head < job.keys.cols / job.head_size; ++head) {
      // Late tokens see the most keys; they go first, so that threads finish together.
      for (Index first = (segment.tokens - 1) / kTaskTokens * kTaskTokens; first >= 0;
           first -= kTaskTokens) {
        const Index end = std::min(segment.tokens, first + kTaskTokens);
        pieces.push_back(
            {segment.cache, head, first_row + first, segment.position + first, end - first});
      }
    }
    divided = divided || segment.tokens > kTaskTokens;
    first_row += segment.tokens;
  }
  // A piece that is its whole segment needs no other's keys, which saves a barrier.
  if (divided) parallel_for(std::ssize(pieces), [&](Index i) { append(job, pieces[i]); });
  parallel_for(std::ssize(pieces), [&](Index i) {
    if (!divided) append(job, pieces[i]);
    attend_piece(job, pieces[i]);
  });
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(AttentionKernels, attend)
