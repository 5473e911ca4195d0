#pragma once

// GCC 12 warns about the placeholder arguments inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define BITMILL_LANES 16
#include "simd/vectors.h"

// scalar.h says what each primitive means.
namespace bitmill::avx512::simd {

inline constexpr Isa kIsa = Isa::kAvx512;
inline constexpr int kRegisters = 32;
inline constexpr bool kFastBFloat16 = true;
inline constexpr bool kFastFullBytes = true;
inline constexpr bool kSignedFullBytes = false;

BITMILL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
BITMILL_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
BITMILL_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
BITMILL_INLINE Floats sqrt(Floats a) { return _mm512_sqrt_ps(a); }
BITMILL_INLINE Floats round(Floats a) { return _mm512_roundscale_ps(a, _MM_FROUND_NO_EXC); }
BITMILL_INLINE Ints round_to_ints(Floats a) { return as<Ints>(_mm512_cvtps_epi32(a)); }

BITMILL_INLINE Floats load_halves(const void* source) {
  return _mm512_cvtph_ps(load<__m256i>(source));
}
BITMILL_INLINE void store_halves(void* target, Floats values) {
  store(target, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

BITMILL_INLINE Words load_shorts(const void* source) {
  return as<Words>(_mm512_cvtepu16_epi32(load<__m256i>(source)));
}
BITMILL_INLINE void store_shorts(void* target, Words values) {
  store(target, _mm512_cvtepi32_epi16(as<__m512i>(values)));
}
BITMILL_INLINE Ints load_bytes(const std::int8_t* source) {
  return as<Ints>(_mm512_cvtepi8_epi32(load<__m128i>(source)));
}
BITMILL_INLINE void store_bytes(std::int8_t* target, Ints values) {
  store(target, _mm512_cvtepi32_epi8(as<__m512i>(values)));
}

BITMILL_INLINE Floats look_up(const float* table, Ints places) {
  return _mm512_permutexvar_ps(as<__m512i>(places), load(table));
}
BITMILL_INLINE Words look_up_bytes(const std::uint8_t* table, Words places) {
  return as<Words>(
      _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), as<__m512i>(places)));
}

// The accumulating instructions are spelled out: around their intrinsics, GCC 12 copies the
// accumulator to another register and back on every step.
BITMILL_INLINE Ints dot_shorts(Ints sum, Words a, Words b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// sum + a.low * b.low + a.high * b.high, for the two bfloat16 halves of each lane.
BITMILL_INLINE Floats dot_bfloat16(Floats sum, Words a, Words b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

template <int LargestCode>
struct ByteDot {
  Ints sum;

  template <int Step, int Steps>
  BITMILL_INLINE void add(Words codes, Words activations) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(activations));
  }
};

}  // namespace bitmill::avx512::simd
