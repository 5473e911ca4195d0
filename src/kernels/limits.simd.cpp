#include "kernels/limits.h"

#include "kernels/dense_tile.simd.h"
#include "kernels/path_support.simd.h"

namespace bitmill::BITMILL_ISA {
namespace {

// Enough independent sums to hide the multiplier's latency.
constexpr int kChains = kRegisters == 32 ? 16 : 10;

// Read afresh on each use, and written at the end, so that the compiler can simplify nothing.
volatile std::uint32_t unknown = 0;

std::uint32_t read(std::span<const std::byte> bytes) {
  Words sum{};
  for (std::size_t line = 0; line + 64 <= bytes.size(); line += 64) {
    __builtin_prefetch(bytes.data() + line + kPrefetchDistance);
    unroll<64 / kVectorBytes>([&](Index i) BITMILL_INLINE_LAMBDA {
      sum += load<Words>(&bytes[line + i * kVectorBytes]);
    });
  }
  return sum_of(sum);
}

double multiply_bytes(Index rounds) {
  constexpr int kSteps = 8;
  constexpr int kDots = kFastFullBytes ? kChains : 4;
  ByteDot<15> dots[kDots] = {};
  Words codes[kDots];
  unroll<kDots>([&](int i) BITMILL_INLINE_LAMBDA {
    codes[i] = broadcast(kFastFullBytes && i > 0 ? codes[0][0] : unknown);
  });
  for (Index round = 0; round < rounds; ++round) {
    unroll<kSteps>([&](auto step) BITMILL_INLINE_LAMBDA {
      const Words activations = broadcast(std::uint32_t{unknown});
      unroll<kDots>([&](int i) BITMILL_INLINE_LAMBDA {
        dots[i].add<decltype(step)::value, kSteps>(codes[i], activations);
      });
    });
  }
  unroll<kDots>([&](int i) BITMILL_INLINE_LAMBDA {
    volatile const int kept = sum_of(dots[i].sum);
    (void)kept;
  });
  return 2.0 * kVectorBytes * kSteps * kDots * static_cast<double>(rounds);
}

template <bool Paired>
double multiply(Index rounds) {
  using Step = std::conditional_t<Paired, PairStep, FloatStep>;
  constexpr Index kSteps = 8;
  Floats sums[kChains];
  unroll<kChains>([&](int i) BITMILL_INLINE_LAMBDA {
    sums[i] = as<Floats>(broadcast(std::uint32_t{unknown}));
  });
  for (Index step = 0; step < rounds * kSteps; ++step) {
    const auto factor = as<Floats>(broadcast(std::uint32_t{unknown}));
    unroll<kChains>([&](int i)
                        BITMILL_INLINE_LAMBDA { sums[i] = Step::add(sums[i], factor, factor); });
  }
  unroll<kChains>([&](int i) BITMILL_INLINE_LAMBDA {
    volatile const float kept = sum_of(sums[i]);
    (void)kept;
  });
  return (Paired ? 4.0 : 2.0) * kLanes * kSteps * kChains * static_cast<double>(rounds);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(LimitKernels, read, multiply_bytes, multiply<false>, multiply<kFastBFloat16>)
