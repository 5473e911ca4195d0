#pragma once

#include "kernels/finish.simd.h"
#include "kernels/panel.simd.h"

// For a few tokens: codes go from the panel straight into the multiplier, and memory sets the pace.
namespace bitmill::BITMILL_ISA {

#ifndef PF
#define PF 4096
#endif
inline constexpr Index kPrefetchDistance = PF;

template <Layout L>
class DirectBlock {
 public:
  BITMILL_INLINE explicit DirectBlock(const std::byte* bytes) : bytes_(bytes) {
    PanelBlock<L>(bytes).read_factors(factors_);
  }

  template <int Step>
  BITMILL_INLINE Words codes(int /*vector*/, int stretch) const {
    if constexpr (Step == 0) {
      // A few lines at a time: a burst would fill the queue of misses and stall the arithmetic.
      constexpr Index kShare = ceil_div(PanelBlock<L>::kBytes, L.block / 32);
      unroll<ceil_div(kShare, 64)>([&](Index line) BITMILL_INLINE_LAMBDA {
        __builtin_prefetch(bytes_ + kPrefetchDistance + stretch * kShare + 64 * line);
      });
    }
    return PanelBlock<L>(bytes_).template codes<Step>(stretch);
  }
  BITMILL_INLINE const auto& factors(int /*vector*/) const { return factors_; }

 private:
  const std::byte* bytes_;
  Factors<PanelBlock<L>::kArithmetic> factors_;
};

template <Layout L, int Tokens>
void run_direct(const Product& product, const std::byte* encoded, Index first_row) {
  constexpr Arithmetic kArithmetic = PanelBlock<L>::kArithmetic;
  constexpr Index kBytes = PanelBlock<L>::kBytes;
  const Index blocks = product.weights->cols() / L.block;
  const std::byte* panel = product.weights->data() + first_row / kLanes * blocks * kBytes;
  const auto* x = reinterpret_cast<const EncodedBlock<kArithmetic>*>(encoded);
  for (Index token = 0; token < product.out.rows; token += Tokens) {
    Floats totals[Tokens][1] = {};
    for (Index block = 0; block < blocks; ++block, x += Tokens) {
      add_block<kArithmetic>(DirectBlock<L>(panel + block * kBytes), x, totals);
    }
    float results[Tokens][kLanes];
    unroll<Tokens>([&](int t) BITMILL_INLINE_LAMBDA { store(results[t], totals[t][0]); });
    finish(product, {results[0], Tokens, kLanes}, token, first_row);
  }
}

template <Layout L, int Tokens>
inline constexpr ProductPath kDirectPath{&kIntegerEncoding<PanelBlock<L>::kArithmetic, Tokens>,
                                         kLanes, run_direct<L, Tokens>};

}  // namespace bitmill::BITMILL_ISA
