#pragma once

#include "kernels/block_reader.simd.h"
#include "kernels/path_support.simd.h"

// For many tokens: a strip of panels is expanded once to a byte a weight, in the cache, and
// arithmetic sets the pace.
namespace bitmill::BITMILL_ISA {

// Two thirds of a first-level cache.
inline constexpr Index kExpandedBytes = 32768;

template <Arithmetic A>
struct ExpandedBlock {
  // Short groups need a second accumulator for each cell of the tile.
  static constexpr bool kLongGroups = A.group >= 128 && kRegisters == 32;
  static constexpr int kVectors = kLongGroups ? 4 : 2;
  static constexpr int kTokens = kRegisters == 32 ? 6 : 3;

  Factors<A> all_factors[kVectors];
  Words all_codes[A.block / 4][kVectors];

  template <int Step>
  BITMILL_INLINE Words codes(int vector, int stretch) const {
    return all_codes[8 * stretch + Step][vector];
  }
  BITMILL_INLINE const Factors<A>& factors(int vector) const { return all_factors[vector]; }
};

template <Layout L, Arithmetic A>
void expand(const std::byte* first, Index panel_bytes, Index count, ExpandedBlock<A>* out) {
  for (int vector = 0; vector < ExpandedBlock<A>::kVectors; ++vector) {
    for (Index i = 0; i < count; ++i) {
      const BlockReader<L, true> block(first + vector * panel_bytes + i * PanelBlock<L>::kBytes);
      out[i].all_factors[vector] = block.factors(0);
      for (int stretch = 0; stretch < L.block / 32; ++stretch) {
        unroll<8>([&](auto step) BITMILL_INLINE_LAMBDA {
          out[i].all_codes[8 * stretch + step][vector] =
              block.template codes<decltype(step)::value>(0, stretch);
        });
      }
    }
  }
}

template <Arithmetic A, int Tokens, int Vectors>
__attribute__((noinline)) void add_expanded(const ExpandedBlock<A>* weights,
                                            const EncodedBlock<A>* x, const EncodedBlock<A>* next_x,
                                            Index blocks,
                                            Floats (&__restrict totals)[Tokens][Vectors]) {
  constexpr Index kAhead = sizeof *x * Tokens;
  if constexpr (A.block > 32) {
    // Touched once in a long while, the totals leave their registers to the dot products.
    for (Index i = 0; i < blocks; ++i) {
      add_block<A, kAhead>(weights[i], x + i * Tokens, totals, next_x + i * Tokens);
      asm volatile("" : : "r"(&totals) : "memory");
    }
  } else {
    Floats held[Tokens][Vectors];
    each_cell<Tokens, Vectors>([&](int t, int v)
                                   BITMILL_INLINE_LAMBDA { held[t][v] = totals[t][v]; });
    for (Index i = 0; i < blocks; ++i)
      add_block<A, kAhead>(weights[i], x + i * Tokens, held, next_x + i * Tokens);
    each_cell<Tokens, Vectors>([&](int t, int v)
                                   BITMILL_INLINE_LAMBDA { totals[t][v] = held[t][v]; });
  }
}

template <Layout L>
void run_expanded(const Product& product, const std::byte* encoded, Index first_row) {
  constexpr Arithmetic kArithmetic = BlockReader<L, true>::kArithmetic;
  using Expanded = ExpandedBlock<kArithmetic>;
  constexpr int kTokens = Expanded::kTokens;
  constexpr Index kRows = Expanded::kVectors * kLanes;
  constexpr Index kMostBlocks = std::max<Index>(1, kExpandedBytes / kRows / L.block);
  using Totals = Floats[kTokens][Expanded::kVectors];

  const Index blocks = product.weights->cols() / L.block;
  const Index tiles = ceil_div(product.out.rows, kTokens);
  auto* expanded =
      reinterpret_cast<Expanded*>(prepared_weights.at_least(kMostBlocks * sizeof(Expanded)));
  auto* all_totals = reinterpret_cast<Totals*>(running_totals.at_least(tiles * kTokens * kRows));
  const auto* x = reinterpret_cast<const EncodedBlock<kArithmetic>*>(encoded);
  const Index step = ceil_div(blocks, ceil_div(blocks, kMostBlocks));
  constexpr Index kBytes = PanelBlock<L>::kBytes;
  const std::byte* panels = product.weights->data() + first_row / kLanes * blocks * kBytes;
  const Index share = round_up(ceil_div(step * kBytes, tiles), 64);
  for (Index first = 0; first < blocks; first += step) {
    const Index count = std::min(step, blocks - first);
    const bool last = first + count == blocks;
    expand<L>(panels + first * kBytes, blocks * kBytes, count, expanded);
    for (Index tile = 0; tile < tiles; ++tile) {
      Totals& totals = all_totals[step == blocks ? 0 : tile];
      if (first == 0) {
        each_cell<kTokens, Expanded::kVectors>(
            [&](int t, int v) BITMILL_INLINE_LAMBDA { totals[t][v] = Floats{}; });
      }
      if (last) prefetch_output(product, tile * kTokens, kTokens, first_row, kRows);
      // What the next expansion reads is fetched a share a tile.
      for (Index vector = 0; vector < Expanded::kVectors; ++vector) {
        const std::byte* next = last ? panels + (Expanded::kVectors + vector) * blocks * kBytes
                                     : panels + (vector * blocks + first + count) * kBytes;
        prefetch(next + tile * share, share);
      }
      const auto* own = x + (tile * blocks + first) * kTokens;
      const auto* next =
          tile + 1 < tiles ? own + blocks * kTokens : x + (last ? 0 : first + count) * kTokens;
      add_expanded(expanded, own, next, count, totals);
      if (last) {
        finish(product, {reinterpret_cast<float*>(totals), kTokens, kRows}, tile * kTokens,
               first_row);
      }
    }
  }
}

template <Layout L, class Expanded = ExpandedBlock<BlockReader<L, true>::kArithmetic>>
inline constexpr ProductPath kExpandedPath{
    &kIntegerEncoding<BlockReader<L, true>::kArithmetic, Expanded::kTokens>,
    Expanded::kVectors * kLanes, run_expanded<L>};

}  // namespace bitmill::BITMILL_ISA
