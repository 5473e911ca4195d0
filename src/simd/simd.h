#pragma once

// The one header that a *.simd.cpp file includes: the primitives of the instruction set being
// compiled for, and what is built from them.
#if defined(BITMILL_AVX512)
#include "simd/avx512.h"
#elif defined(BITMILL_AVX2)
#include "simd/avx2.h"
#elif defined(BITMILL_NEON)
#include "simd/neon.h"
#else
#include "simd/scalar.h"
#endif

// Ends a *.simd.cpp file: makes the listed functions what `dispatch<Table>()` finds.
#define BITMILL_OFFER(Table, ...)                            \
  namespace bitmill::BITMILL_ISA {                           \
  constexpr Table k##Table{__VA_ARGS__};                     \
  }                                                          \
  namespace bitmill {                                        \
  template <>                                                \
  const Table& table_for<Table, BITMILL_ISA::simd::kIsa>() { \
    return BITMILL_ISA::k##Table;                            \
  }                                                          \
  }

namespace bitmill::BITMILL_ISA::simd {

BITMILL_INLINE Ints min(Ints a, Ints b) { return a < b ? a : b; }
BITMILL_INLINE Ints max(Ints a, Ints b) { return a > b ? a : b; }
BITMILL_INLINE Floats abs(Floats a) { return as<Floats>(as<Words>(a) & 0x7FFFFFFFU); }
BITMILL_INLINE Floats clamp(Floats a, Floats low, Floats high) { return min(max(a, low), high); }

// The first `count` floats, the other lanes being `fill`; and the reverse. Any count is allowed.
BITMILL_INLINE Floats load_some(const float* source, Index count, float fill = 0) {
  if (count >= kLanes) return load(source);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : fill;
  return load(lanes);
}
BITMILL_INLINE void store_some(float* target, Floats values, Index count) {
  if (count >= kLanes) return store(target, values);
  float lanes[kLanes];
  store(lanes, values);
  for (int i = 0; i < count; ++i) target[i] = lanes[i];
}

// Calls body(start, values left) for each vector of a row. For all but the last, the second
// argument is the constant kLanes, which takes the tests out of `load_some` and `store_some`.
template <class Body>
BITMILL_INLINE void each_vector(Index count, const Body& body) {
  Index start = 0;
  for (; start + kLanes <= count; start += kLanes) body(start, kLanes);
  if (start < count) body(start, count - start);
}

// Asks for the cache lines of some values.
template <class T>
BITMILL_INLINE void prefetch(const T* first, Index count) {
  for (Index at = 0; at < count * Index{sizeof(T)}; at += 64) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(first) + at);
  }
  // GCC drops calls to a function that does nothing else.
  asm volatile("");
}

BITMILL_INLINE Floats load_bfloat16(const void* source) {
  return as<Floats>(load_shorts(source) << 16);
}
// In the low half of each lane. For finite values.
BITMILL_INLINE Words to_bfloat16(Floats values) {
  const auto bits = as<Words>(values);
  return (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

BITMILL_INLINE Floats round_to_half(Floats values) {
  Half halves[kLanes];
  store_halves(halves, values);
  return load_halves(halves);
}

namespace detail {

inline constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>{};

template <int Distance, class Vector, int... I>
BITMILL_INLINE Vector exchange(Vector a, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(a, a, (I ^ Distance)...);
}

// Where a's lane has the bit `Distance` set, or b's has it clear, the two trade places.
template <int Distance, int... I>
BITMILL_INLINE void trade(Words& a, Words& b, std::integer_sequence<int, I...>) {
  const Words first =
      __builtin_shufflevector(a, b, ((I & Distance) != 0 ? kLanes + I - Distance : I)...);
  b = __builtin_shufflevector(a, b, ((I & Distance) != 0 ? kLanes + I : I + Distance)...);
  a = first;
}

}  // namespace detail

BITMILL_INLINE Ints lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>) { return Ints{I...}; }(detail::kEachLane);
}

// Each lane gets the value of the lane whose number differs in the bit `Distance`.
template <int Distance, class Vector>
BITMILL_INLINE Vector exchange(Vector a) {
  return detail::exchange<Distance>(a, detail::kEachLane);
}

template <int Distance = kLanes / 2, class Vector>
BITMILL_INLINE auto sum_of(Vector a) {
  a += exchange<Distance>(a);
  if constexpr (Distance == 1) {
    return a[0];
  } else {
    return sum_of<Distance / 2>(a);
  }
}

template <int Distance = kLanes / 2, class Vector>
BITMILL_INLINE auto max_of(Vector a) {
  a = max(a, exchange<Distance>(a));
  if constexpr (Distance == 1) {
    return a[0];
  } else {
    return max_of<Distance / 2>(a);
  }
}

// The largest size among some values, or NaN if one is: as integers, sizes keep their order and
// NaN is above them all.
BITMILL_INLINE float largest_size(const float* values, Index count) {
  Ints largest{};
  each_vector(count, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    largest = max(largest, as<Ints>(abs(load_some(values + i, left))));
  });
  return std::bit_cast<float>(max_of(largest));
}

template <int Distance = kLanes / 2>
BITMILL_INLINE void transpose(Words (&square)[kLanes]) {
  unroll<kLanes>([&](auto i) BITMILL_INLINE_LAMBDA {
    if constexpr ((i & Distance) == 0) {
      detail::trade<Distance>(square[i], square[i + Distance], detail::kEachLane);
    }
  });
  if constexpr (Distance > 1) transpose<Distance / 2>(square);
}

// Calls put(j, column j) for the square whose row i is get(i).
template <class Get, class Put>
BITMILL_INLINE void transposed(const Get& get, const Put& put) {
  Words square[kLanes];
  unroll<kLanes>([&](int i) BITMILL_INLINE_LAMBDA { square[i] = as<Words>(get(i)); });
  transpose(square);
  unroll<kLanes>([&](int j) BITMILL_INLINE_LAMBDA { put(j, square[j]); });
}

// Within 3e-7 of the true value; arguments are held to [-87, 88], so the result is never 0 or
// infinite. A NaN stays one.
BITMILL_INLINE Floats exp(Floats x) {
  x = min(broadcast(88.0F), max(broadcast(-87.0F), x));
  // Adding this constant rounds to an integer, and leaves that integer in the low bits.
  const Floats rounder = broadcast(12582912.0F);
  const Floats shifted = fma(x, broadcast(1.44269504F), rounder);
  const Floats power = shifted - rounder;
  const Floats rest =
      fma(power, broadcast(2.12194440e-4F), fma(power, broadcast(-0.693359375F), x));
  Floats series = broadcast(1.0F / 720);
  series = fma(series, rest, broadcast(1.0F / 120));
  series = fma(series, rest, broadcast(1.0F / 24));
  series = fma(series, rest, broadcast(1.0F / 6));
  series = fma(series, rest, broadcast(0.5F));
  series = fma(series, rest, broadcast(1.0F));
  series = fma(series, rest, broadcast(1.0F));
  return series * as<Floats>((as<Words>(shifted) << 23) + 0x3F800000U);
}

}  // namespace bitmill::BITMILL_ISA::simd
