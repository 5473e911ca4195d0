#pragma once

#include <immintrin.h>

#define BITMILL_LANES 8
#include "simd/vectors.h"

// scalar.h says what each primitive means.
namespace bitmill::avx2::simd {

inline constexpr Isa kIsa = Isa::kAvx2;
inline constexpr int kRegisters = 16;
inline constexpr bool kFastBFloat16 = false;
inline constexpr bool kFastFullBytes = false;
inline constexpr bool kSignedFullBytes = true;

BITMILL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
BITMILL_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
BITMILL_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
BITMILL_INLINE Floats sqrt(Floats a) { return _mm256_sqrt_ps(a); }
BITMILL_INLINE Floats round(Floats a) { return _mm256_round_ps(a, _MM_FROUND_NO_EXC); }
BITMILL_INLINE Ints round_to_ints(Floats a) { return as<Ints>(_mm256_cvtps_epi32(a)); }

BITMILL_INLINE Floats load_halves(const void* source) {
  return _mm256_cvtph_ps(load<__m128i>(source));
}
BITMILL_INLINE void store_halves(void* target, Floats values) {
  store(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

BITMILL_INLINE Words load_shorts(const void* source) {
  return as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(source)));
}
BITMILL_INLINE void store_shorts(void* target, Words values) {
  const auto both = as<__m256i>(values);
  store(target, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}
BITMILL_INLINE Ints load_bytes(const std::int8_t* source) {
  return as<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(source)));
}
BITMILL_INLINE void store_bytes(std::int8_t* target, Ints values) {
  const auto both = as<__m256i>(values);
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  _mm_storeu_si64(target, _mm_packs_epi16(shorts, shorts));
}

BITMILL_INLINE Floats look_up(const float* table, Ints places) {
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), as<__m256i>(places)),
                          _mm256_permutevar8x32_ps(load(table + 8), as<__m256i>(places)),
                          as<Floats>(places << 28));
}
BITMILL_INLINE Words look_up_bytes(const std::uint8_t* table, Words places) {
  return as<Words>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), as<__m256i>(places)));
}

BITMILL_INLINE Ints dot_shorts(Ints sum, Words a, Words b) {
  return sum + as<Ints>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

// Products are summed in 16 bits for as many steps as cannot overflow, then widened.
template <int LargestCode>
struct ByteDot {
  static constexpr int kSafeSteps = LargestCode > 127 ? 1 : 32767 / (2 * 127 * LargestCode);

  Ints sum;
  __m256i narrow{};

  template <int Step, int Steps>
  BITMILL_INLINE void add(Words codes, Words activations) {
    auto sizes = as<__m256i>(codes);
    auto factors = as<__m256i>(activations);
    if constexpr (LargestCode > 127) {
      // Full bytes would saturate, so the code's sign moves to the activation.
      factors = _mm256_sign_epi8(factors, sizes);
      sizes = _mm256_abs_epi8(sizes);
    }
    const __m256i pairs = _mm256_maddubs_epi16(sizes, factors);
    narrow = Step % kSafeSteps == 0 ? pairs : _mm256_add_epi16(narrow, pairs);
    // Left alone, the compiler regroups the additions and spills every product.
    asm("" : "+x"(narrow));
    if constexpr ((Step + 1) % kSafeSteps == 0 || Step + 1 == Steps) {
      sum = dot_shorts(sum, as<Words>(narrow), broadcast(0x00010001U));
      asm("" : "+x"(sum));
    }
  }
};

}  // namespace bitmill::avx2::simd
