#pragma once

#include <cmath>
#include <span>

#include "base/matrix.h"
#include "kernels/kv_cache.h"
#include "kernels/rows.h"

namespace bitmill {

inline constexpr Index kLargestHeadSize = 1024;

// Consecutive tokens of one sequence, within a batch.
struct Segment {
  KvCache* cache;
  Index position;  // Of the first token; the cache holds all before it.
  Index tokens;
  // For the few models that need them: the whole text's length so far, and these tokens.
  Index text_length = 0;
  const Token* ids = nullptr;
};

// RoPE: a head becomes head * cosines + partners * sines. A dimension's
// partner is `partner_distance` away, within stretches twice that long, and the sines carry the
// sign. Both have a row for each position and a column for each dimension of a head.
struct Rotation {
  ConstMatrixView cosines;
  ConstMatrixView sines;
  Index partner_distance = 0;  // Zero for no rotation.
};

// Causal attention. The matrices have a row for each token, segment after segment, and the heads
// side by side. Query heads share key heads in equal, adjacent groups.
struct Attention {
  ConstMatrixView queries;
  ConstMatrixView keys;
  ConstMatrixView values;
  MatrixView out;
  Index head_size;
  std::span<const Segment> segments;
  Rotation rotation;
  const Norm* query_norm;  // Applied to each head before the rotation; may be null.
  const Norm* key_norm;

  // Only the processor knows the rest.
  const Norm* value_norm = nullptr;
  float scale = 0;         // Of the scores, if it is not one over the root of the head's size.
  float cap = 0;           // If set, a score x becomes cap * tanh(x / cap).
  Index window = 0;        // If set, a token sees only so many, itself among them.
  bool is_cached = false;  // Another layer has filled the caches, and `keys` gives only its width.

  float score_factor() const {
    return scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(head_size));
  }
  // The first of the keys that the token at this position sees.
  Index first_seen(Index position) const {
    return window > 0 && position >= window ? position + 1 - window : 0;
  }
};

struct AttentionKernels {
  // Adds the keys and values to the caches, and attends, on all threads.
  void (*attend)(const Attention& attention);
};

}  // namespace bitmill
