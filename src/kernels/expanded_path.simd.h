#pragma once

#include "kernels/finish.simd.h"
#include "kernels/panel.simd.h"

// For many tokens: a strip of panels is expanded once to a byte a weight, in the cache, and
// arithmetic sets the pace.
namespace bitmill::BITMILL_ISA {

// Where every level times every group scale fits a byte, perhaps negated (Q3_K spans -124 to 128),
// the two are multiplied while expanding. That is exact, and leaves one scale for the block.
struct Folding {
  int sign = 0;  // Zero if the products do not fit.
  Range products{};
};

constexpr Folding find_folding(Layout layout) {
  if (layout.groups() == 1) return {};
  for (const int sign : {1, -1}) {
    Range products;
    for (const int level : {layout.levels.lowest, layout.levels.highest}) {
      for (const int scale : {layout.group_scales.lowest, layout.group_scales.highest}) {
        products.lowest = std::min(products.lowest, sign * level * scale);
        products.highest = std::max(products.highest, sign * level * scale);
      }
    }
    const bool fits = products.lowest >= -128 && products.highest <= 127;
    if (fits && (kFastFullBytes || products.bits() < 7)) return {sign, products};
  }
  return {};
}

template <Layout L>
constexpr Arithmetic expanded_arithmetic() {
  Arithmetic arithmetic = PanelBlock<L>::kArithmetic;
  if (const Folding folding = find_folding(L); folding.sign != 0) {
    const int bits = folding.products.bits();
    arithmetic.group = L.block;
    arithmetic.largest_code = (1 << bits) - 1;
    arithmetic.zero = bits < 8 ? -folding.products.lowest : (kSignedFullBytes ? 0 : 128);
  }
  return arithmetic;
}

#ifndef LV
#define LV 4
#define LT 6
#endif
#ifndef SV
#define SV 2
#define ST 6
#endif
#ifndef CH
#define CH 32768
#endif
template <Arithmetic A>
struct ExpandedBlock {
  // Short groups need a second accumulator for each cell of the tile.
  static constexpr bool kLongGroups = A.group > 32 && kRegisters == 32;
  static constexpr int kVectors = kLongGroups ? LV : SV;
  static constexpr int kTokens = kLongGroups ? LT : kRegisters == 32 ? ST : 3;

  Factors<A> all_factors[kVectors];
  Words all_codes[A.block / 4][kVectors];

  template <int Step>
  BITMILL_INLINE Words codes(int vector, int stretch) const {
    return all_codes[8 * stretch + Step][vector];
  }
  BITMILL_INLINE const Factors<A>& factors(int vector) const { return all_factors[vector]; }
};

template <Layout L, Arithmetic A>
BITMILL_INLINE void expand_block(PanelBlock<L> block, int vector, ExpandedBlock<A>& out) {
  constexpr int kSign = find_folding(L).sign;
  Ints multipliers[L.groups()];
  if constexpr (kSign == 0) {
    block.read_factors(out.all_factors[vector]);
  } else {
    Words* fields = out.all_factors[vector].fields;
    fields[0] = as<Words>(block.scale() * static_cast<float>(kSign));
    block.read_offsets(fields + 1);
    block.each_group_scale([&](int group, Ints above) BITMILL_INLINE_LAMBDA {
      multipliers[group] = kSign * (above + L.group_scales.lowest);
    });
  }
  for (int stretch = 0; stretch < L.block / 32; ++stretch) {
    unroll<8>([&](auto step) BITMILL_INLINE_LAMBDA {
      Words codes = block.template codes<decltype(step)::value>(stretch);
      if constexpr (kSign != 0) {
        // One multiplication serves a lane's four bytes: with the lift, each byte's result is in
        // 0 to 255, so all borrows cancel.
        constexpr std::uint32_t kEachByte = 0x01010101;
        constexpr std::uint32_t kLift = (A.largest_code == 255 ? 128 : A.zero) * kEachByte;
        const auto multiplier = as<Words>(multipliers[(32 * stretch + 4 * step) / L.group]);
        codes = (codes - PanelBlock<L>::kArithmetic.zero * kEachByte) * multiplier + kLift;
        if constexpr (A.largest_code == 255 && kSignedFullBytes) codes ^= kLift;
      }
      out.all_codes[8 * stretch + step][vector] = codes;
    });
  }
}

template <Layout L, Arithmetic A>
void expand(const Weights& weights, Index first_row, Index first_block, Index count,
            ExpandedBlock<A>* out) {
  constexpr Index kBytes = PanelBlock<L>::kBytes;
  const Index blocks = weights.cols() / L.block;
  for (int vector = 0; vector < ExpandedBlock<A>::kVectors; ++vector) {
    const std::byte* bytes =
        weights.data() + ((first_row / kLanes + vector) * blocks + first_block) * kBytes;
    for (Index i = 0; i < count; ++i, bytes += kBytes) {
      for (Index line = 0; line < kBytes; line += 64) __builtin_prefetch(bytes + 4096 + line);
      expand_block<L, A>(PanelBlock<L>(bytes), vector, out[i]);
    }
  }
}

template <Arithmetic A, int Tokens, int Vectors>
__attribute__((noinline)) void add_expanded(const ExpandedBlock<A>* weights,
                                            const EncodedBlock<A>* x, Index blocks,
                                            Floats (&__restrict totals)[Tokens][Vectors]) {
  if constexpr (A.block > 32) {
    // Touched once in a long while, the totals leave their registers to the dot products.
    for (Index i = 0; i < blocks; ++i) {
      add_block<A>(weights[i], x + i * Tokens, totals);
      asm volatile("" : : "r"(&totals) : "memory");
    }
  } else {
    Floats held[Tokens][Vectors];
    each_cell<Tokens, Vectors>([&](int t, int v)
                                   BITMILL_INLINE_LAMBDA { held[t][v] = totals[t][v]; });
    for (Index i = 0; i < blocks; ++i) add_block<A>(weights[i], x + i * Tokens, held);
    each_cell<Tokens, Vectors>([&](int t, int v)
                                   BITMILL_INLINE_LAMBDA { totals[t][v] = held[t][v]; });
  }
}

template <Layout L>
void run_expanded(const Product& product, const std::byte* encoded, Index first_row) {
  constexpr Arithmetic kArithmetic = expanded_arithmetic<L>();
  using Expanded = ExpandedBlock<kArithmetic>;
  constexpr int kTokens = Expanded::kTokens;
  constexpr Index kRows = Expanded::kVectors * kLanes;
  constexpr Index kMostBlocks = std::max<Index>(1, CH / kRows / L.block);
  using Totals = Floats[kTokens][Expanded::kVectors];

  const Index blocks = product.weights->cols() / L.block;
  const Index tiles = ceil_div(product.out.rows, kTokens);
  auto* expanded =
      reinterpret_cast<Expanded*>(prepared_weights.at_least(kMostBlocks * sizeof(Expanded)));
  auto* all_totals = reinterpret_cast<Totals*>(running_totals.at_least(tiles * kTokens * kRows));
  const auto* x = reinterpret_cast<const EncodedBlock<kArithmetic>*>(encoded);
  const Index step = ceil_div(blocks, ceil_div(blocks, kMostBlocks));
  for (Index first = 0; first < blocks; first += step) {
    const Index count = std::min(step, blocks - first);
    const bool last = first + count == blocks;
    expand<L>(*product.weights, first_row, first, count, expanded);
    for (Index tile = 0; tile < tiles; ++tile) {
      Totals& totals = all_totals[step == blocks ? 0 : tile];
      if (first == 0) {
        each_cell<kTokens, Expanded::kVectors>(
            [&](int t, int v) BITMILL_INLINE_LAMBDA { totals[t][v] = Floats{}; });
      }
      if (last) prefetch_output(product, tile * kTokens, kTokens, first_row, kRows);
      add_expanded(expanded, x + (tile * blocks + first) * kTokens, count, totals);
      if (last) {
        finish(product, {reinterpret_cast<float*>(totals), kTokens, kRows}, tile * kTokens,
               first_row);
      }
    }
  }
}

template <Layout L, class Expanded = ExpandedBlock<expanded_arithmetic<L>()>>
inline constexpr ProductPath kExpandedPath{
    &kIntegerEncoding<expanded_arithmetic<L>(), Expanded::kTokens>, Expanded::kVectors* kLanes,
    run_expanded<L>};

}  // namespace bitmill::BITMILL_ISA
