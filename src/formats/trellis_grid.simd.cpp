#include <algorithm>
#include <limits>

#include "formats/folder_formats.h"
#include "formats/grid_kernels.h"
#include "formats/trellis.h"
#include "simd/simd.h"

// Viterbi's search for the stream that comes nearest to a tile. What one state hands on to the next
// is its lowest 16 - bits bits: a *node*.
namespace bitmill::BITMILL_ISA {
namespace {

using namespace simd;

// The values of all states do not fit the first-level cache, so tiles share each reading of them.
constexpr int kTilesAtOnce = 2;
constexpr float kUnreachable = std::numeric_limits<float>::infinity();
// Costs are remembered in 16 bits, and this keeps those of fine trellises among the normal numbers.
constexpr float kCostGain = 64;

// Where a node's cost is kept. The sources of a node are a power of two apart, and without gaps
// would compete for one set of the cache.
constexpr Index cost_place(Index node, int bits) {
  return bits > 4 ? node : node + (node >> (16 - 2 * bits)) * 16;
}
constexpr Index cost_stride(int bits) { return cost_place(kTrellisStates >> bits, bits) + 16; }

// Finds the least cost of each node after one more step. A lane is a node; the states that end in
// it differ in their highest bits, and each comes from the node that its highest bits spell.
template <int Bits>
void advance(const float* values, const float* targets, const float* before, float* after,
             Half* remembered, float* floors) {
  constexpr Index kNodes = kTrellisStates >> Bits;
  constexpr Index kStride = cost_stride(Bits);
  constexpr int kChoices = 1 << Bits;

  Floats least[kTilesAtOnce];
  Floats wanted[kTilesAtOnce];
  Floats floor[kTilesAtOnce];
  unroll<kTilesAtOnce>([&](int t) BITMILL_INLINE_LAMBDA {
    least[t] = broadcast(kUnreachable);
    wanted[t] = broadcast(targets[t]);
    floor[t] = broadcast(floors[t]);
  });
  for (Index node = 0; node < kNodes; node += kLanes) {
    // Aligned loads are twice as quick.
    const Index start = kChoices >= kLanes ? node >> Bits : (node >> Bits) / kLanes * kLanes;
    const Ints sources =
        ((lane_numbers() + static_cast<int>(node)) >> Bits) - static_cast<int>(start);
    Floats best[kTilesAtOnce][2];
    unroll<2 * kTilesAtOnce>(
        [&](int i) BITMILL_INLINE_LAMBDA { best[i / 2][i % 2] = broadcast(kUnreachable); });
#pragma GCC unroll 4
    for (Index pair = 0; pair < kChoices; pair += 2, values += Index{2} * kLanes) {
      unroll<2 * kTilesAtOnce>([&](int i) BITMILL_INLINE_LAMBDA {
        const int t = i / 2;
        const float* from =
            before + t * kStride + (pair + i % 2) * cost_place(kNodes >> Bits, Bits) + start;
        const Floats cost = kChoices >= kLanes ? broadcast(*from) : look_up(from, sources);
        const Floats error = load(values + Index{i % 2} * kLanes) - wanted[t];
        best[t][i % 2] = min(best[t][i % 2], fma(error, error, cost));
      });
    }
    unroll<kTilesAtOnce>([&](int t) BITMILL_INLINE_LAMBDA {
      const Floats cost = min(best[t][0], best[t][1]) - floor[t];
      least[t] = min(least[t], cost);
      store(after + t * kStride + cost_place(node, Bits), cost);
      store_halves(remembered + t * kNodes + node, cost * kCostGain);
    });
  }
  unroll<kTilesAtOnce>([&](int t) BITMILL_INLINE_LAMBDA { floors[t] = -max_of(-least[t]); });
}

using Targets = float[kTrellisSteps][kTilesAtOnce];

class TrellisGrid final : public Grid {
 public:
  explicit TrellisGrid(int bits)
      : Grid(integer_format(bits, kCodeBlock)), bits_(bits), in_order_of_use_(kTrellisStates) {
    float* next = in_order_of_use_.data();
    for (Index node = 0; node < nodes_; node += kLanes) {
      for (Index state = node; state < kTrellisStates; state += nodes_) {
        next = std::copy_n(&values_[state], kLanes, next);
      }
    }
  }

  Index tile() const override { return kTrellisSide; }

  // A matrix is brought to the values' own scale beforehand.
  void fit(Index, const float*, const float*, float, Codes&) const override {}

  // Each level is what its step adds to the stream, less half of the range.
  void round(Index first, const float* targets, const float* /*importance*/, Codes& codes,
             float* rounded) const override {
    for (Index top = 0; top < kSlabRows; top += kTilesAtOnce * kTrellisSide) {
      const auto place_of = [&](Index step, int t) {
        const auto [row, col] = trellis_place(step);
        return TilePlace{top + t * kTrellisSide + row, col};
      };
      Targets tiles;
      for (Index i = 0; i < kTrellisSteps * kTilesAtOnce; ++i) {
        const auto [row, col] = place_of(i / kTilesAtOnce, i % kTilesAtOnce);
        tiles[i / kTilesAtOnce][i % kTilesAtOnce] =
            std::clamp(targets[col * kSlabRows + row], -kFarthest, kFarthest);
      }
      TileStates states[kTilesAtOnce];
      search_circle(tiles, states);
      for (Index i = 0; i < kTrellisSteps * kTilesAtOnce; ++i) {
        const auto [row, col] = place_of(i / kTilesAtOnce, i % kTilesAtOnce);
        const std::uint16_t state = states[i % kTilesAtOnce][i / kTilesAtOnce];
        rounded[col * kSlabRows + row] = values_[state];
        auto* four =
            reinterpret_cast<std::int8_t*>(&codes.levels[(first + col) / 4 * kSlabRows + row]);
        four[col % 4] = static_cast<std::int8_t>(state % (1 << bits_) - (1 << (bits_ - 1)));
      }
    }
  }

 private:
  // Beyond any value, and near enough that remembered costs stay finite.
  static constexpr float kFarthest = 4;

  // The stream must end in the node that it starts from. A short search across the seam chooses it.
  void search_circle(const Targets& tiles, TileStates* states) const {
    const Index margin = std::max(8, 56 / bits_);
    search(tiles, kTrellisSteps - margin, 2 * margin, nullptr, states);
    Index seams[kTilesAtOnce];
    for (int t = 0; t < kTilesAtOnce; ++t) seams[t] = states[t].back() % nodes_;
    search(tiles, 0, kTrellisSteps, seams, states);
  }

  // Sets the states of `count` steps from `first` on, which start and end in `seams` if not null.
  void search(const Targets& tiles, Index first, Index count, const Index* seams,
              TileStates* states) const {
    static constexpr auto kAdvances = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array{advance<I + 1>...};
    }(std::make_integer_sequence<int, 8>{});
    thread_local Buffer<float> cost_storage;
    thread_local Buffer<Half> history_storage;
    const Index stride = cost_stride(bits_);
    float* before = cost_storage.at_least(Index{2} * kTilesAtOnce * stride);
    float* after = before + kTilesAtOnce * stride;
    const View<Half> history(history_storage.at_least(count * kTilesAtOnce * nodes_), count,
                             kTilesAtOnce * nodes_);
    std::fill(before, after, seams == nullptr ? 0 : kUnreachable);
    for (int t = 0; seams != nullptr && t < kTilesAtOnce; ++t)
      before[t * stride + cost_place(seams[t], bits_)] = 0;
    float floors[kTilesAtOnce] = {};
    for (Index i = 0; i < count; ++i, std::swap(before, after)) {
      kAdvances[bits_ - 1](in_order_of_use_.data(), tiles[(first + i) % kTrellisSteps], before,
                           after, history[i], floors);
    }
    for (int t = 0; t < kTilesAtOnce; ++t) {
      const Half* last = history[count - 1] + t * nodes_;
      Index node = seams != nullptr
                       ? seams[t]
                       : std::ranges::min_element(last, last + nodes_, {}, &Half::value) - last;
      for (Index i = count - 1; i >= 0; --i) {
        const Index step = (first + i) % kTrellisSteps;
        // The first steps must still spell the seam, whatever a rounded cost says.
        const bool is_settled = seams != nullptr && i * bits_ < 16 - bits_;
        const Index shift = 16 - bits_ - i * bits_;
        const Index mask = is_settled ? ((Index{1} << shift) - 1) << (16 - shift) : 0;
        const Index wanted = is_settled ? seams[t] << (16 - shift) : 0;
        states[t][step] =
            best_state(node, tiles[step][t], i > 0 ? history[i - 1] + t * nodes_ : nullptr, mask,
                       wanted & mask);
        node = states[t][step] >> bits_;
      }
    }
  }

  // Of those that end in `node`, and have the `wanted` bits under `mask`.
  std::uint16_t best_state(Index node, float target, const Half* costs, Index mask,
                           Index wanted) const {
    Index best = -1;
    float least = kUnreachable;
    for (Index state = node; state < kTrellisStates; state += nodes_) {
      if ((state & mask) != wanted) continue;
      const float error = values_[state] - target;
      const float cost =
          error * error * kCostGain + (costs != nullptr ? costs[state >> bits_].value() : 0);
      if (best < 0 || cost < least) std::tie(best, least) = std::pair(state, cost);
    }
    return static_cast<std::uint16_t>(best);
  }

  int bits_;
  Index nodes_ = kTrellisStates >> bits_;
  std::span<const float> values_ = trellis_values(kUsualHash);
  Buffer<float> in_order_of_use_;
};

std::unique_ptr<Grid> make_trellis_grid(int bits) { return std::make_unique<TrellisGrid>(bits); }

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(TrellisGridKernels, make_trellis_grid)
