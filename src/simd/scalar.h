#pragma once

#include <cmath>

#define BITMILL_LANES 4
#include "simd/vectors.h"

// The reference: what each primitive means, a lane at a time. Other instruction sets offer the
// same.
namespace bitmill::scalar::simd {

inline constexpr Isa kIsa = Isa::kScalar;
inline constexpr int kRegisters = 16;
// Whether `dot_bfloat16` is one instruction, and so beats widening to floats.
inline constexpr bool kFastBFloat16 = false;
// Whether `ByteDot` is one instruction whatever the size of the codes.
inline constexpr bool kFastFullBytes = false;
// Whether `ByteDot<255>` reads its codes as -128 to 127 rather than 0 to 255.
inline constexpr bool kSignedFullBytes = true;

template <class Vector, class Lane>
Vector each_lane(const Lane& lane) {
  return Vector{lane(0), lane(1), lane(2), lane(3)};
}

inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats sqrt(Floats a) {
  return each_lane<Floats>([&](int i) { return std::sqrt(a[i]); });
}

// To nearest, ties to even.
inline Floats round(Floats a) {
  return each_lane<Floats>([&](int i) { return std::rint(a[i]); });
}
inline Ints round_to_ints(Floats a) {
  return each_lane<Ints>([&](int i) { return static_cast<std::int32_t>(std::lrint(a[i])); });
}

// These two read or write kLanes 16-bit floats.
inline Floats load_halves(const void* source) {
  const auto* bytes = static_cast<const std::byte*>(source);
  return each_lane<Floats>([&](Index i) { return read_as<Half>(bytes + 2 * i).value(); });
}
inline void store_halves(void* target, Floats values) {
  for (Index i = 0; i < kLanes; ++i) {
    write_as(static_cast<std::byte*>(target) + 2 * i, Half::from(values[i]));
  }
}

// kLanes unsigned 16-bit or signed 8-bit integers, to and from a lane each. The values must fit.
inline Words load_shorts(const void* source) {
  const auto* bytes = static_cast<const std::byte*>(source);
  return each_lane<Words>([&](Index i) { return read_as<std::uint16_t>(bytes + 2 * i); });
}
inline void store_shorts(void* target, Words values) {
  for (Index i = 0; i < kLanes; ++i) {
    write_as(static_cast<std::byte*>(target) + 2 * i, static_cast<std::uint16_t>(values[i]));
  }
}
inline Ints load_bytes(const std::int8_t* source) {
  return each_lane<Ints>([&](int i) { return source[i]; });
}
inline void store_bytes(std::int8_t* target, Ints values) {
  for (int i = 0; i < kLanes; ++i) target[i] = static_cast<std::int8_t>(values[i]);
}

// Look-ups in tables of sixteen, by each lane or by each byte.
inline Floats look_up(const float* table, Ints places) {
  return each_lane<Floats>([&](int i) { return table[places[i]]; });
}
inline Words look_up_bytes(const std::uint8_t* table, Words places) {
  auto bytes = as<Bytes>(places);
  for (int i = 0; i < kVectorBytes; ++i) bytes[i] = table[bytes[i]];
  return as<Words>(bytes);
}

// sum + a.low * b.low + a.high * b.high, for the two signed 16-bit halves of each lane.
inline Ints dot_shorts(Ints sum, Words a, Words b) {
  return sum + (as<Ints>(a << 16) >> 16) * (as<Ints>(b << 16) >> 16) +
         (as<Ints>(a) >> 16) * (as<Ints>(b) >> 16);
}

// Sums, for each lane, its four codes (none above LargestCode) times its four activations (-127 to
// 127). `add` is called in runs of `Steps`, and `sum` is up to date after each run.
template <int LargestCode>
struct ByteDot {
  Ints sum;

  template <int Step, int Steps>
  void add(Words codes, Words activations) {
    for (int i = 0; i < kLanes; ++i) {
      for (int shift = 0; shift < 32; shift += 8) {
        sum[i] += static_cast<std::int8_t>(codes[i] >> shift) *
                  static_cast<std::int8_t>(activations[i] >> shift);
      }
    }
  }
};

}  // namespace bitmill::scalar::simd
