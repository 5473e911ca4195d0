#include <array>
#include <numeric>

#include "formats/block_search.simd.h"
#include "formats/grid_kernels.h"
#include "formats/reach_search.simd.h"

// The grid of every format whose values round one by one.
namespace bitmill::BITMILL_ISA {
namespace {

struct Nearest {
  Floats value;
  Ints level;
};

struct EvenLadder {
  explicit EvenLadder(const Layout& layout) : range(layout.levels) {}

  BITMILL_INLINE Nearest nearest(Floats wanted) const {
    const Floats value = nearest_in(wanted, range);
    return {value, round_to_ints(value)};
  }
  static float last_step() { return 1; }

  Range range;
};

class TableLadder {
 public:
  explicit TableLadder(const Layout& layout) {
    std::array<int, 16> order{};
    for (int i = 0; i < 16; ++i) order[i] = std::min(i, layout.levels.highest);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return layout.table[a] < layout.table[b]; });
    for (int i = 0; i < 16; ++i) {
      values_[i] = layout.table[order[i]];
      // Of two levels with one value, the first is the usual one.
      levels_[i] =
          i > 0 && values_[i] == values_[i - 1] ? levels_[i - 1] : static_cast<float>(order[i]);
      thresholds_[i] = (values_[std::max(i - 1, 0)] + values_[i]) / 2;
    }
  }

  BITMILL_INLINE Nearest nearest(Floats wanted) const {
    Ints place = wanted > thresholds_[8] ? broadcast(8) : Ints{};
    unroll<3>([&](int i) BITMILL_INLINE_LAMBDA {
      const Ints higher = place + (4 >> i);
      place = wanted > look_up(thresholds_, higher) ? higher : place;
    });
    return {look_up(values_, place), round_to_ints(look_up(levels_, place))};
  }
  float last_step() const { return values_[1] - values_[0]; }

 private:
  float values_[16];
  float levels_[16];
  float thresholds_[16];
};

struct Float8Ladder {
  explicit Float8Ladder(const Layout& /*layout*/) {}

  static BITMILL_INLINE Nearest nearest(Floats wanted) {
    const Floats value = round_to_e4m3(wanted);
    return {value, byte_of_e4m3(value)};
  }
  static float last_step() { return 1; }
};

BITMILL_INLINE Words level_byte(Ints level, Index col) {
  return (as<Words>(level) & 0xFFU) << static_cast<int>(col % 4 * 8);
}

template <class Ladder, bool HasOffset>
class ScalarLevels {
 public:
  static constexpr bool kHasOffset = HasOffset;
  static constexpr bool kIsQuick = true;

  ScalarLevels(const Format& format, ScaleSearch search)
      : layout_(format.layout), ladder_(layout_), hurried_(search == ScaleSearch::kHurried) {
    if constexpr (!HasOffset) list_reaches();
  }

  const Ladder& ladder() const { return ladder_; }

  // A caller that uses only some of the sums pays only for those. Each sum is a chain of dependent
  // additions, so several placements at once take little longer than one.
  template <int Count>
  BITMILL_INLINE void measure(Columns x, const Placement* placements, Moments* sums) const {
    Floats inverses[Count];
    unroll<Count>([&](int k) BITMILL_INLINE_LAMBDA {
      inverses[k] = reciprocal(placements[k].scale);
      sums[k] = {.w = HasOffset ? total_weight(x) : Floats{}};
    });
#pragma GCC unroll 2
    for (Index i = 0; i < x.count; ++i) {
      unroll<Count>([&](int k) BITMILL_INLINE_LAMBDA {
        const Floats value = HasOffset ? x[i] + placements[k].offset : x[i];
        const Floats q = ladder_.nearest(value * inverses[k]).value;
        sums[k].add(x.weights[i], q, fma(-q, placements[k].scale, value));
      });
    }
  }

  BITMILL_INLINE Moments write(Columns x, Placement placement, std::uint32_t* words) const {
    const Floats inverse = reciprocal(placement.scale);
    Moments sums{.w = HasOffset ? total_weight(x) : Floats{}};
    for (Index first = 0; first < x.count; first += 4, words += kSlabRows) {
      Words four{};
      unroll<4>([&](Index i) BITMILL_INLINE_LAMBDA {
        const Floats value = x[first + i] + placement.offset;
        const Nearest nearest = ladder_.nearest(value * inverse);
        four |= level_byte(nearest.level, i);
        sums.add(x.weights[first + i], nearest.value, fma(-nearest.value, placement.scale, value));
      });
      store(words, four);
    }
    return sums;
  }

  Placement search(Columns x) const {
    Floats low = x[0];
    Floats high = low;
    for (Index i = 1; i < x.count; ++i) {
      low = min(low, x[i]);
      high = max(high, x[i]);
    }
    if constexpr (HasOffset) {
      return search_range(x, offset_has_one_sign() ? min(low, Floats{}) : low, high);
    } else {
      const Range values = layout_.level_values();
      const Floats peak = high > -low ? high : low;
      if (layout_.scaling == Scaling::kFloat8Levels) return {.scale = abs(peak) / kLargestE4m3};
      if (layout_.scaling == Scaling::kPowerOfTwo)
        return search_powers(x, abs(peak) / static_cast<float>(values.highest));
      return search_peak(x, values.lowest == -values.highest ? abs(peak) : peak);
    }
  }

 private:
  static BITMILL_INLINE Floats total_weight(Columns x) {
    Floats total{};
    for (Index i = 0; i < x.count; i += kLanes) total += load(x.weights + i);
    return broadcast(sum_of(total));
  }

  bool offset_has_one_sign() const { return layout_.group_offsets.lowest == 0; }

  // Where on the ladder the value of largest size is tried: around both ends, if they differ.
  void list_reaches() {
    const Range values = layout_.level_values();
    const auto around = [&](int end, int short_steps, int long_steps, float step) {
      for (int i = -short_steps; i <= long_steps; ++i) {
        const float reach =
            static_cast<float>(std::abs(end)) + static_cast<float>(i) * step * ladder_.last_step();
        if (reach > 0.9F) inverse_reaches_.push_back((end < 0 ? -1 : 1) / reach);
      }
    };
    const bool lopsided = values.lowest != -values.highest;
    const int far = -values.lowest > values.highest ? values.lowest : values.highest;
    const int bits = layout_.levels.bits();
    if (bits == 1) return around(far, 0, 0, 0);
    if (bits == 8) return around(far, 2, 0, 0.4F);
    if (hurried_ && bits == 4 && !layout_.has_table()) return around(far, 1, 1, 0.4F);
    // Few levels gain by leaving the largest value outside them. Many gain by trying more ways for
    // the values to fall between them. A table's last step is long, and each try costs double.
    const float step = bits == 2 ? 0.4F : 0.25F;
    const bool fine = bits > 4;
    if (layout_.has_table()) {
      around(far, 3, 2, step);
    } else {
      around(far, fine ? 10 : 4, fine ? 4 : bits == 2 ? 7 : 13, step);
    }
    if (lopsided) around(values.lowest + values.highest - far, fine ? 6 : 0, 2, step);
  }

  Placement search_peak(Columns x, Floats peak) const {
    if (inverse_reaches_.size() == 1) return {.scale = peak * inverse_reaches_[0]};
    Best best;
    for (std::size_t first = 0; first < inverse_reaches_.size(); first += 3) {
      Placement starts[3];
      Moments sums[3];
      unroll<3>([&](int k) BITMILL_INLINE_LAMBDA {
        starts[k].scale = peak * inverse_reaches_[std::min(first + k, inverse_reaches_.size() - 1)];
      });
      measure<3>(x, starts, sums);
      unroll<3>([&](int k) BITMILL_INLINE_LAMBDA { best.consider_refitted(starts[k], sums[k]); });
    }
    return best.placement;
  }

  Placement search_powers(Columns x, Floats just_fitting) const {
    const Floats below =
        max(as<Floats>(as<Words>(just_fitting) & 0x7F800000U), broadcast(0x1p-120F));
    if (hurried_) return {.scale = just_fitting > 1.15F * below ? 2 * below : below};
    Best best;
    const Placement placements[3] = {{.scale = below}, {.scale = below * 2}, {.scale = below / 2}};
    Moments sums[3];
    measure<3>(x, placements, sums);
    unroll<3>([&](int k) BITMILL_INLINE_LAMBDA { best.consider(placements[k], sums[k].rr); });
    return best.placement;
  }

  // Lets each extreme fall a little short of its end of the levels, or beyond it.
  Placement search_range(Columns x, Floats low, Floats high) const {
    const auto highest = static_cast<float>(layout_.levels.highest);
    Best best;
    for (const float overshoot : {-0.3F, -0.03F, 0.24F, 0.51F}) {
      const Floats scale = (high - low) * (1 / (highest + 2 * overshoot));
      Placement starts[3];
      Moments sums[3];
      unroll<3>([&](int k) BITMILL_INLINE_LAMBDA {
        const Floats offset = -low - (overshoot + static_cast<float>(k - 1) / 3) * scale;
        starts[k] = {scale, offset_has_one_sign() ? max(offset, Floats{}) : offset};
      });
      measure<3>(x, starts, sums);
      unroll<3>([&](int k) BITMILL_INLINE_LAMBDA {
        const Floats b = sums[k].intercept();
        best.consider_refitted(starts[k], sums[k],
                               offset_has_one_sign() ? (b > starts[k].offset ? 0 : b) : b);
      });
    }
    return best.placement;
  }

  const Layout& layout_;
  Ladder ladder_;
  bool hurried_;
  std::vector<float> inverse_reaches_;
};

template <class Fitting>
class ScalarGrid : public Fitting {
 public:
  using Fitting::Fitting;

  void round(Index first, const float* targets, const float* /*importance*/, Codes& codes,
             float* rounded) const override {
    std::uint32_t* words = &codes.levels[first / 4 * kSlabRows];
    for (Index row = 0; row < kSlabRows; row += kLanes) {
      const auto [scale, offset] = placement_in(codes, this->format().layout, first, row);
      const auto [value, level] =
          this->levels().ladder().nearest((load(targets + row) + offset) * reciprocal(scale));
      const Words others = load<Words>(words + row) & ~(0xFFU << (first % 4 * 8));
      store(words + row, others | level_byte(level, first));
      store(rounded + row, scale * value - offset);
    }
  }
};

// An accelerator's sweep does not know these levels, and leaves tiles to the processor.
class Float8Grid final : public ScalarGrid<ReachingGrid<ScalarLevels<Float8Ladder, false>>> {
 public:
  using ScalarGrid::ScalarGrid;

  Index tile() const override { return 4; }
  void round(Index first, const float* targets, const float* importance, Codes& codes,
             float* rounded) const override {
    for (Index i = 0; i < tile(); ++i) {
      ScalarGrid::round(first + i, targets + i * kSlabRows, importance, codes,
                        rounded + i * kSlabRows);
    }
  }
};

template <template <class> class Fitting, class Ladder, bool HasOffset>
std::unique_ptr<Grid> make_scalar(const Format& format, ScaleSearch search) {
  return std::make_unique<ScalarGrid<Fitting<ScalarLevels<Ladder, HasOffset>>>>(format, search);
}

std::unique_ptr<Grid> make(const Format& format, ScaleSearch search) {
  const Layout& layout = format.layout;
  if (layout.scaling == Scaling::kFloat8Levels) return std::make_unique<Float8Grid>(format, search);
  if (layout.has_table()) return make_scalar<SearchingGrid, TableLadder, false>(format, search);
  if (format.reach != 0) {
    return layout.has_offset() ? make_scalar<ReachingGrid, EvenLadder, true>(format, search)
                               : make_scalar<ReachingGrid, EvenLadder, false>(format, search);
  }
  return layout.has_offset() ? make_scalar<SearchingGrid, EvenLadder, true>(format, search)
                             : make_scalar<SearchingGrid, EvenLadder, false>(format, search);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(ScalarGridKernels, make)
