#include "kernels/hadamard.h"

#include <bit>
#include <cmath>

#include "simd/simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

using namespace simd;

void mix(std::span<float> values, Index block) {
  const float factor = 1 / std::sqrt(static_cast<float>(block));
  each_vector(std::ssize(values), [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
    Floats x = load_some(&values[i], left) * factor;
    unroll<std::countr_zero(unsigned{kLanes})>([&](auto stage) BITMILL_INLINE_LAMBDA {
      constexpr int kDistance = 1 << stage;
      if (kDistance < block) x = exchange<kDistance>(x) + ((lane_numbers() & kDistance) ? -x : x);
    });
    store_some(&values[i], x, left);
  });
  for (Index distance = kLanes; distance < block; distance *= 2) {
    for (Index first = 0; first < std::ssize(values); first += 2 * distance) {
      for (Index i = first; i < first + distance; i += kLanes) {
        const Floats low = load(&values[i]);
        const Floats high = load(&values[i + distance]);
        store(&values[i], low + high);
        store(&values[i + distance], low - high);
      }
    }
  }
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(HadamardKernels, mix)
