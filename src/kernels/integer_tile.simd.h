#pragma once

#include <algorithm>
#include <array>

#include "kernels/path_support.simd.h"
#include "kernels/product_path.h"
#include "simd/simd.h"

// The inner loop of every product with a block format.
//
// Each lane of a vector belongs to one row of the weights, and holds four adjacent codes of that
// row. Four activations, broadcast to all lanes, then serve kLanes rows at once, scales are plain
// vectors, and no sum ever crosses lanes.
namespace bitmill::BITMILL_ISA {

using namespace simd;

// The arithmetic of a block, whatever its storage. A level is its code less `zero`.
struct Arithmetic {
  int block;
  int group;
  int largest_code;
  int zero;
  int offset_groups;

  constexpr int groups() const { return block / group; }
};

// One token's activations for one block: Q8_K or Q8_0, with the sums that the weights need.
template <Arithmetic A>
struct EncodedBlock {
  static constexpr int kBiases = A.zero != 0 ? A.groups() : 0;
  static constexpr int kSumWords = (A.offset_groups + 1) / 2;

  std::int8_t codes[A.block];
  // The scale; for each group, its sum times -zero; the sums that offsets multiply. One such sum is
  // a float. More are 16 bits each, in the order 0, 2, 1, 3, 4, 6, 5, 7...
  std::int32_t words[1 + kBiases + kSumWords];

  BITMILL_INLINE Floats scale() const { return as<Floats>(broadcast(words[0])); }
  BITMILL_INLINE Ints bias(int group) const {
    return kBiases == 0 ? Ints{} : broadcast(words[1 + group]);
  }
  BITMILL_INLINE Words sums(int word) const {
    return as<Words>(broadcast(words[1 + kBiases + word]));
  }

  BITMILL_INLINE void encode(const float* values) {
    constexpr int kPiece = A.offset_groups > 0 ? A.block / A.offset_groups : A.group;
    static_assert(kBiases == 0 || A.group % kPiece == 0);
    const float largest = largest_size(values, A.block);
    const float inverse = largest > 1e-30F ? 127 / largest : 0;
    std::int32_t biases[A.groups()] = {};
    std::int16_t piece_sums[std::max(2, A.block / kPiece)];
    for (int piece = 0; piece < A.block / kPiece; ++piece) {
      Ints total{};
      for (int i = piece * kPiece; i < (piece + 1) * kPiece; i += kLanes) {
        const Ints rounded = round_to_ints(load(values + i) * inverse);
        store_bytes(codes + i, rounded);
        total += rounded;
      }
      const int sum = sum_of(total);
      biases[piece * kPiece / A.group] -= A.zero * sum;
      piece_sums[(piece & ~3) | (piece & 1) << 1 | (piece & 2) >> 1] =
          static_cast<std::int16_t>(sum);
    }
    write_as(words, largest / 127);
    std::copy_n(biases, kBiases, words + 1);
    if constexpr (A.offset_groups == 1) {
      write_as(words + 1 + kBiases, static_cast<float>(piece_sums[0]));
    } else if constexpr (A.offset_groups > 1) {
      std::memcpy(words + 1 + kBiases, piece_sums, sizeof piece_sums);
    }
  }
};

template <Arithmetic A>
void encode_blocks(const float* row, Index cols, Index stride, EncodedBlock<A>* blocks) {
  for (Index i = 0; i < cols / A.block; ++i) {
    prefetch(row + i * A.block + kPrefetchDistance / sizeof(float), A.block);
    blocks[i * stride].encode(row + i * A.block);
  }
}

template <Arithmetic A, int Tokens>
inline constexpr Encoding kIntegerEncoding{
    Tokens, [](Index cols) { return cols / A.block * Index{sizeof(EncodedBlock<A>)}; },
    [](const float* row, Index cols, Index place, std::byte* tile) {
      encode_blocks<A>(row, cols, Tokens, reinterpret_cast<EncodedBlock<A>*>(tile) + place);
    }};

// All of one block of kLanes rows but its codes.
template <Arithmetic A>
struct Factors {
  static constexpr int kPairs = A.offset_groups / 2;

  // A scale for each group; the offset, negated; the groups' offsets, paired as the sums are.
  Words fields[A.groups() + (A.offset_groups > 0 ? 1 + kPairs : 0)];

  BITMILL_INLINE Floats scale(int group) const { return as<Floats>(fields[group]); }

  BITMILL_INLINE Floats add_offsets(Floats sum, const EncodedBlock<A>& x) const {
    if constexpr (A.offset_groups == 0) {
      return sum;
    } else if constexpr (A.offset_groups == 1) {
      return fma(scale(A.groups()), as<Floats>(x.sums(0)), sum);
    } else {
      Ints total{};
      unroll<kPairs>([&](int pair) BITMILL_INLINE_LAMBDA {
        total = dot_shorts(total, fields[A.groups() + 1 + pair], x.sums(pair));
      });
      return fma(scale(A.groups()), to_floats(total), sum);
    }
  }
};

template <int Tokens, int Vectors, class Body>
BITMILL_INLINE void each_cell(const Body& body) {
  unroll<Tokens * Vectors>([&](auto i) BITMILL_INLINE_LAMBDA { body(i / Vectors, i % Vectors); });
}

// Adds one block's products to `totals`. `weights` offers `factors(vector)`, and
// `codes<step>(vector, stretch)` for the eight steps of each stretch of 32 columns. `AheadBytes`
// at `ahead` are prefetched, a few lines a stretch: a burst would stall the arithmetic.
template <Arithmetic A, Index AheadBytes, int Tokens, int Vectors, class WeightBlock>
BITMILL_INLINE void add_block(const WeightBlock& weights, const EncodedBlock<A>* x,
                              Floats (&totals)[Tokens][Vectors], const void* ahead) {
  constexpr int kSteps = std::min(A.group, 32) / 4;
  constexpr int kGroupsInStretch = 8 / kSteps;
  constexpr int kStretchesInGroup = std::max(A.group / 32, 1);
  // Where the dot product accumulates by itself, a bias costs nothing as its starting value.
  // Elsewhere it would take up a register all the while.
  constexpr bool kBiasFirst = kFastFullBytes;

  Floats sums[Tokens][Vectors];
  if constexpr (A.groups() > 1) {
    each_cell<Tokens, Vectors>([&](int t, int v) BITMILL_INLINE_LAMBDA { sums[t][v] = Floats{}; });
  }
  const auto add_sum = [&](Floats sum, int t, int v) BITMILL_INLINE_LAMBDA {
    totals[t][v] = fma(weights.factors(v).add_offsets(sum, x[t]), x[t].scale(), totals[t][v]);
  };
#pragma GCC unroll 1
  for (int first = 0; first < A.block / 32; first += kStretchesInGroup) {
    unroll<kGroupsInStretch>([&](auto part) BITMILL_INLINE_LAMBDA {
      constexpr int kFirstStep = decltype(part)::value * kSteps;
      const int group = first / kStretchesInGroup * kGroupsInStretch + part;
      ByteDot<A.largest_code> dots[Tokens][Vectors];
      each_cell<Tokens, Vectors>([&](int t, int v) BITMILL_INLINE_LAMBDA {
        dots[t][v].sum = kBiasFirst ? x[t].bias(group) : Ints{};
      });
#pragma GCC unroll 1
      for (int stretch = first; stretch < first + kStretchesInGroup; ++stretch) {
        constexpr Index kShare = ceil_div(AheadBytes, A.block / 32);
        unroll<kFirstStep == 0 ? ceil_div(kShare, 64) : 0>([&](Index line) BITMILL_INLINE_LAMBDA {
          __builtin_prefetch(static_cast<const std::byte*>(ahead) + stretch * kShare + 64 * line);
        });
        unroll<kSteps>([&](auto step) BITMILL_INLINE_LAMBDA {
          constexpr int kStep = decltype(step)::value;
          Words codes[Vectors];
          unroll<Vectors>([&](int v) BITMILL_INLINE_LAMBDA {
            codes[v] = weights.template codes<kFirstStep + kStep>(v, stretch);
          });
          each_cell<Tokens, Vectors>([&](int t, int v) BITMILL_INLINE_LAMBDA {
            const std::int8_t* four = x[t].codes + Index{4} * (8 * stretch + kFirstStep + kStep);
            dots[t][v].template add<kStep, kSteps>(codes[v],
                                                   broadcast(read_as<std::uint32_t>(four)));
          });
        });
      }
      each_cell<Tokens, Vectors>([&](int t, int v) BITMILL_INLINE_LAMBDA {
        const Floats dot = to_floats(dots[t][v].sum + (kBiasFirst ? Ints{} : x[t].bias(group)));
        if constexpr (A.groups() > 1) {
          sums[t][v] = fma(dot, weights.factors(v).scale(group), sums[t][v]);
        } else {
          add_sum(dot * weights.factors(v).scale(0), t, v);
        }
      });
    });
  }
  if constexpr (A.groups() > 1) {
    each_cell<Tokens, Vectors>([&](int t, int v)
                                   BITMILL_INLINE_LAMBDA { add_sum(sums[t][v], t, v); });
  }
}

}  // namespace bitmill::BITMILL_ISA
