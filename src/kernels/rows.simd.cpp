#include "kernels/rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

using namespace simd;

// Sums term(i, values left), a vector at a time, in two chains to hide the adder's latency.
template <class Term>
BITMILL_INLINE float sum_over(Index count, const Term& term) {
  Floats even{};
  Floats odd{};
  Index i = 0;
  for (; i + Index{2} * kLanes <= count; i += Index{2} * kLanes) {
    even += term(i, kLanes);
    odd += term(i + kLanes, kLanes);
  }
  for (; i < count; i += kLanes) even += term(i, count - i);
  return sum_of(even + odd);
}

void normalize(const Norm& norm, const float* in, float* out) {
  const Index count = norm.weights.size();
  float mean = 0;
  if (norm.centred) {
    mean = sum_over(count, [&](Index i, Index left) { return load_some(in + i, left); }) /
           static_cast<float>(count);
  }
  const float squares = sum_over(count, [&](Index i, Index left) {
    const Floats value = load_some(in + i, left, mean) - mean;
    return value * value;
  });
  const float factor = 1 / std::sqrt(squares / static_cast<float>(count) + norm.epsilon);
  const float* weights = norm.weights.data();
  const float* biases = norm.biases.empty() ? nullptr : norm.biases.data();
  each_vector(count, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    Floats value = (load_some(in + i, left) - mean) * factor * load_some(weights + i, left);
    if (biases != nullptr) value += load_some(biases + i, left);
    store_some(out + i, value, left);
  });
}

float dot(std::span<const float> a, const float* b) {
  return sum_over(std::ssize(a), [&](Index i, Index left) {
    return load_some(&a[i], left) * load_some(b + i, left);
  });
}

float peak(std::span<const float> values) {
  return largest_size(values.data(), std::ssize(values));
}

void combine(std::span<float> out, const float* a, float a_factor, const float* b, float b_factor) {
  each_vector(std::ssize(out), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    store_some(&out[i], load_some(a + i, left) * a_factor + load_some(b + i, left) * b_factor,
               left);
  });
}

void multiply(std::span<float> out, const float* a, const float* b) {
  each_vector(std::ssize(out), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    store_some(&out[i], load_some(a + i, left) * load_some(b + i, left), left);
  });
}

void add_products(std::span<float> out, const float* a, const float* b) {
  each_vector(std::ssize(out), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    store_some(&out[i],
               fma(load_some(a + i, left), load_some(b + i, left), load_some(&out[i], left)), left);
  });
}

Index log_softmax(std::span<float> logits) {
  constexpr float kAbsent = -std::numeric_limits<float>::infinity();
  const Index count = std::ssize(logits);
  Floats tops = broadcast(kAbsent);
  each_vector(count, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    tops = max(tops, load_some(&logits[i], left, kAbsent));
  });
  const float top = max_of(tops);
  const Index place = std::find(logits.begin(), logits.end() - 1, top) - logits.begin();
  const float log_total = std::log(sum_over(
      count, [&](Index i, Index left) { return exp(load_some(&logits[i], left, kAbsent) - top); }));
  each_vector(count, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    store_some(&logits[i], load_some(&logits[i], left) - top - log_total, left);
  });
  return place;
}

float divergence(std::span<const float> log_p, const float* log_q) {
  return sum_over(std::ssize(log_p), [&](Index i, Index left) {
    const Floats log = load_some(&log_p[i], left);
    return exp(log) * (log - load_some(log_q + i, left));
  });
}

void exponentiate(std::span<float> values, float factor) {
  each_vector(std::ssize(values), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    store_some(&values[i], exp(load_some(&values[i], left) * factor), left);
  });
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(RowKernels, normalize, dot, peak, combine, multiply, add_products, log_softmax,
              divergence, exponentiate)
