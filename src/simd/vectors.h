#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/half.h"
#include "base/numbers.h"
#include "simd/isa.h"

// Tiles of accumulators stay in registers only if all that touches them is inlined.
// Without optimization nothing does, and it would only slow the build.
#ifdef __OPTIMIZE__
#define BITMILL_INLINE_LAMBDA __attribute__((always_inline))
#else
#define BITMILL_INLINE_LAMBDA
#endif
#define BITMILL_INLINE inline BITMILL_INLINE_LAMBDA

// The compiler's vector types, which bring arithmetic, comparison, shifts and `?:` with them.
namespace bitmill::BITMILL_ISA::simd {

inline constexpr int kLanes = BITMILL_LANES;
inline constexpr int kVectorBytes = 4 * kLanes;

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Ints = std::int32_t __attribute__((vector_size(kVectorBytes)));
using Bytes = std::uint8_t __attribute__((vector_size(kVectorBytes)));
using Words = std::uint32_t __attribute__((vector_size(kVectorBytes)));

template <class Vector = Floats>
BITMILL_INLINE Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
BITMILL_INLINE void store(void* target, Vector vector) {
  std::memcpy(target, &vector, sizeof vector);
}

// The same bits, as another type.
template <class To, class From>
BITMILL_INLINE To as(From vector) {
  return reinterpret_cast<To>(vector);
}

BITMILL_INLINE Floats broadcast(float value) { return value - Floats{}; }
BITMILL_INLINE Ints broadcast(std::int32_t value) { return value - Ints{}; }
BITMILL_INLINE Words broadcast(std::uint32_t value) { return value - Words{}; }
BITMILL_INLINE Floats to_floats(Ints ints) { return __builtin_convertvector(ints, Floats); }

namespace detail {
template <class Body, int... I>
BITMILL_INLINE void unroll(const Body& body, std::integer_sequence<int, I...>) {
  (body(std::integral_constant<int, I>{}), ...);
}
}  // namespace detail

// Calls body(0) to body(Count - 1), each argument a compile-time constant.
template <int Count, class Body>
BITMILL_INLINE void unroll(const Body& body) {
  detail::unroll(body, std::make_integer_sequence<int, Count>{});
}

}  // namespace bitmill::BITMILL_ISA::simd
