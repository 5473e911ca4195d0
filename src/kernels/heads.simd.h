#pragma once

#include <algorithm>
#include <limits>

#include "kernels/activations.h"
#include "kernels/attention.h"
#include "simd/isa.h"
#include "simd/simd.h"

// What attention and its gradient both do to single heads and to their scores.
namespace bitmill::BITMILL_ISA {

using namespace simd;

// Rotates and scales a head; a `direction` of -1 rotates back. `out` has room for whole vectors.
inline void rotate_head(const Attention& job, const float* head, Index position, float direction,
                        float factor, float* out) {
  const Index size = job.head_size;
  const Rotation& rotation = job.rotation;
  const Index distance = rotation.partner_distance;
  float partners[kLargestHeadSize];
  if (distance > 1) {
    std::copy(head + distance, head + 2 * distance, partners);
    std::copy(head, head + distance, partners + distance);
    std::fill(partners + 2 * distance, partners + size, 0.0F);
  }
  each_vector(size, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    Floats value = load_some(head + i, left);
    if (distance > 0) {
      const Floats partner = distance == 1 ? exchange<1>(value) : load_some(partners + i, left);
      value = fma(value, load_some(rotation.cosines[position] + i, left),
                  partner * direction * load_some(rotation.sines[position] + i, left));
    }
    store(out + i, value * factor);
  });
}

// Normalizes, rotates and scales one head of a query or key.
inline void prepare_head(const Attention& job, const float* head, const Norm* norm, Index position,
                         float factor, float* out) {
  float normalized[kLargestHeadSize];
  if (norm != nullptr) {
    dispatch<RowKernels>().normalize(*norm, head, normalized);
    head = normalized;
  }
  rotate_head(job, head, position, 1, factor, out);
}

inline void cap_scores(const Attention& job, std::span<float> scores) {
  if (job.cap > 0) dispatch<ActivationKernels>().soft_cap(scores, job.cap);
}

// Gives the first `count` scores no weight to speak of.
inline void hide_scores(float* scores, Index count) {
  std::fill_n(scores, count, std::numeric_limits<float>::lowest());
}

// Turns the first `visible` scores into unnormalized weights and the rest, up to `total`, into
// zeros. Returns their sum.
inline float weigh(float* scores, Index visible, Index total) {
  const Index whole = round_up(visible, kLanes);
  std::fill(scores + visible, scores + whole, scores[0]);
  Floats tops = load(scores);
  for (Index i = kLanes; i < whole; i += kLanes) tops = max(tops, load(scores + i));
  const float top = max_of(tops);
  Floats sums{};
  for (Index i = 0; i < whole; i += kLanes) {
    // Far above the subnormals, which are slow on some processors, and far below what counts.
    Floats weights = exp(max(broadcast(-50.0F), load(scores + i) - top));
    if (i + kLanes > visible)
      weights = lane_numbers() < static_cast<int>(visible - i) ? weights : 0;
    store(scores + i, weights);
    sums += weights;
  }
  for (Index i = whole; i < total; i += kLanes) store(scores + i, Floats{});
  return sum_of(sums);
}

}  // namespace bitmill::BITMILL_ISA
