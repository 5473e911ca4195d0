#pragma once

#include "kernels/block_reader.simd.h"
#include "kernels/path_support.simd.h"

// For a few tokens: codes go from the panel straight into the multiplier, and memory sets the pace.
namespace bitmill::BITMILL_ISA {

// Folding is work for each weight, which saves work for each token.
template <Layout L, int Tokens>
using DirectReader = BlockReader<L, (Tokens >= 8)>;

template <Layout L, int Tokens>
void run_direct(const Product& product, const std::byte* encoded, Index first_row) {
  constexpr Arithmetic kArithmetic = DirectReader<L, Tokens>::kArithmetic;
  constexpr Index kBytes = PanelBlock<L>::kBytes;
  const Index blocks = product.weights->cols() / L.block;
  const std::byte* panel = product.weights->data() + first_row / kLanes * blocks * kBytes;
  const auto* x = reinterpret_cast<const EncodedBlock<kArithmetic>*>(encoded);
  for (Index token = 0; token < product.out.rows; token += Tokens) {
    Floats totals[Tokens][1] = {};
    for (Index block = 0; block < blocks; ++block, x += Tokens) {
      const std::byte* bytes = panel + block * kBytes;
      add_block<kArithmetic, kBytes>(DirectReader<L, Tokens>(bytes), x, totals,
                                     bytes + kPrefetchDistance);
    }
    float results[Tokens][kLanes];
    unroll<Tokens>([&](int t) BITMILL_INLINE_LAMBDA { store(results[t], totals[t][0]); });
    finish(product, {results[0], Tokens, kLanes}, token, first_row);
  }
}

template <Layout L, int Tokens>
inline constexpr ProductPath kDirectPath{
    &kIntegerEncoding<DirectReader<L, Tokens>::kArithmetic, Tokens>, kLanes, run_direct<L, Tokens>};

}  // namespace bitmill::BITMILL_ISA
