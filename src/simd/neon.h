#pragma once

#include <arm_neon.h>

#define BITMILL_LANES 4
#include "simd/vectors.h"

// scalar.h says what each primitive means.
namespace bitmill::neon::simd {

inline constexpr Isa kIsa = Isa::kNeon;
inline constexpr int kRegisters = 32;
inline constexpr bool kFastBFloat16 = false;
inline constexpr bool kFastFullBytes = true;
inline constexpr bool kSignedFullBytes = true;

BITMILL_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
BITMILL_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
BITMILL_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
BITMILL_INLINE Floats sqrt(Floats a) { return vsqrtq_f32(a); }
BITMILL_INLINE Floats round(Floats a) { return vrndnq_f32(a); }
BITMILL_INLINE Ints round_to_ints(Floats a) { return vcvtnq_s32_f32(a); }

BITMILL_INLINE Floats load_halves(const void* source) {
  return vcvt_f32_f16(load<float16x4_t>(source));
}
BITMILL_INLINE void store_halves(void* target, Floats values) {
  store(target, vcvt_f16_f32(values));
}

BITMILL_INLINE Words load_shorts(const void* source) { return vmovl_u16(load<uint16x4_t>(source)); }
BITMILL_INLINE void store_shorts(void* target, Words values) { store(target, vmovn_u32(values)); }
BITMILL_INLINE Ints load_bytes(const std::int8_t* source) {
  const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(read_as<std::uint32_t>(source)));
  return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}
BITMILL_INLINE void store_bytes(std::int8_t* target, Ints values) {
  const int16x4_t shorts = vmovn_s32(values);
  write_as(target, vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0));
}

BITMILL_INLINE Floats look_up(const float* table, Ints places) {
  const auto bytes = as<Bytes>(as<Words>(places) * 0x04040404U + 0x03020100U);
  return as<Floats>(vqtbl4q_u8(vld1q_u8_x4(reinterpret_cast<const std::uint8_t*>(table)), bytes));
}
BITMILL_INLINE Words look_up_bytes(const std::uint8_t* table, Words places) {
  return as<Words>(vqtbl1q_u8(vld1q_u8(table), as<Bytes>(places)));
}

BITMILL_INLINE Ints dot_shorts(Ints sum, Words a, Words b) {
  const int16x8_t left = vreinterpretq_s16_u32(a);
  const int16x8_t right = vreinterpretq_s16_u32(b);
  return sum + vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                          vmull_high_s16(left, right));
}

template <int LargestCode>
struct ByteDot {
  Ints sum;

  template <int Step, int Steps>
  BITMILL_INLINE void add(Words codes, Words activations) {
    sum = vdotq_s32(sum, vreinterpretq_s8_u32(codes), vreinterpretq_s8_u32(activations));
  }
};

}  // namespace bitmill::neon::simd
