#pragma once

#include <span>
#include <vector>

#include "kernels/attention.h"

namespace bitmill {

// The gated delta rule, which stands in for attention in a recurrent layer. Each value head keeps a
// square matrix that maps keys to values. For each token, the matrix decays, is corrected towards
// giving this token's value for its key, and is then asked its query.
struct DeltaRule {
  Index key_heads = 0;
  Index value_heads = 0;  // Head h has the key head h % key_heads.
  Index head_size = 0;
  // The queries, keys and values first pass a causal convolution: a row for each tap, oldest first.
  Matrix taps;
  std::vector<float> decay_rates;  // Negative.
  std::vector<float> step_biases;
  Norm norm;  // Of each head's output.

  Index value_width() const { return value_heads * head_size; }
  Index channels() const { return 2 * key_heads * head_size + value_width(); }

  // How many floats a sequence keeps: the matrices, and then the convolution's latest inputs.
  static constexpr Index kStateStrip = 64;
  Index matrix_size() const { return head_size * round_up(head_size, kStateStrip); }
  Index state_size() const { return value_heads * matrix_size() + (taps.rows() - 1) * channels(); }
};

struct DeltaKernels {
  // A row of `inputs` has a token's queries, keys and values, which are overwritten; the gates of
  // the output; and for each value head a strength, and then a step. A segment at position zero
  // starts afresh, and any other goes on from its cache's state. Uses all threads.
  void (*run)(const DeltaRule& rule, std::span<const Segment> segments, MatrixView inputs,
              MatrixView out);
};

}  // namespace bitmill
