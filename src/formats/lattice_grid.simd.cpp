#include <array>
#include <cmath>

#include "formats/block_search.simd.h"
#include "formats/codebook_search.h"
#include "formats/grid_kernels.h"

// The grid of every format whose values round to the entries of a codebook, four or eight at once.
namespace bitmill::BITMILL_ISA {
namespace {

template <int Size>
class LatticeLevels {
  static constexpr int kDigitBits = Size == 8 ? 2 : 3;
  static constexpr int kDigits = Size == 8 ? 3 : 8;
  static constexpr int kFlag = 1 << kDigitBits;
  static constexpr int kQuarterBits = Size / 4 * kDigitBits;
  static constexpr int kQuarterMask = (1 << kQuarterBits) - 1;
  static constexpr int kHalfMask = (1 << 2 * kQuarterBits) - 1;
  using Flags = Lattice::Flags;

 public:
  static constexpr bool kHasOffset = false;
  static constexpr bool kIsQuick = false;

  explicit LatticeLevels(const Format& format)
      : flags_(format.lattice->flags),
        values_(format.layout),
        search_(CodebookSearch::of(*format.lattice)) {
    double squares = 0;
    for (const int entry : format.lattice->entries) {
      for (int j = 0; j < Size; ++j)
        squares += std::pow(values_.values[(entry >> j * kDigitBits) % kFlag], 2);
    }
    typical_level_ = static_cast<float>(
        std::sqrt(squares / static_cast<double>(Size * format.lattice->entries.size())));
  }

  BITMILL_INLINE Floats value_of(Ints level) const { return values_.of(level); }

  // Finds the nearest levels for a group.
  Moments measure(Columns x, Floats scale, Ints* levels) const {
    choose(x, scale, levels);
    Moments sums;
    for (Index i = 0; i < x.count; ++i) {
      const Floats q = value_of(levels[i]);
      sums.add(x.weights[i], q, x[i] - q * scale);
    }
    return sums;
  }

  static void write_levels(const Ints* levels, Index count, std::uint32_t* words) {
    for (Index i = 0; i < count; i += 4, words += kSlabRows) {
      store(words, levels[i] | levels[i + 1] << 8 | levels[i + 2] << 16 | levels[i + 3] << 24);
    }
  }

  Moments write(Columns x, Placement placement, std::uint32_t* words) const {
    Ints levels[kLargestTile];
    const Moments sums = measure(x, placement.scale, levels);
    write_levels(levels, x.count, words);
    return sums;
  }

  // The scale that gives the codebook the same spread as the values.
  Floats even_scale(Columns x) const {
    float mean_weight = 0;
    for (Index i = 0; i < x.count; ++i) mean_weight += x.weights[i] / static_cast<float>(x.count);
    Floats squares{};
    for (Index i = 0; i < x.count; ++i) squares += x[i] * x[i] * (1 + x.weights[i] / mean_weight);
    return sqrt(squares / static_cast<float>(2 * x.count)) / typical_level_;
  }

  Placement search(Columns x) const {
    const Floats even = even_scale(x);
    // The finer the levels, the more a scale gains by being chosen. Ternary ones gain under 2%.
    if (flags_ == Flags::kShiftOfEight || flags_ == Flags::kShiftOfGroup) return {.scale = even};
    Best best;
    float factor = 0.92F;
    for (int i = 0; i < (Size == 8 ? 2 : 4); ++i, factor *= Size == 8 ? 1.25F : 1.135F) {
      Ints levels[kLargestTile];
      best.consider_refitted({.scale = even * factor}, measure(x, even * factor, levels));
    }
    return {.scale = max(best.placement.scale, Floats{})};
  }

 private:
  void choose(Columns x, Floats scale, Ints* levels) const {
    if (flags_ == Flags::kSigns || flags_ == Flags::kEvenSigns) {
      const Index reach = Size == 4 && flags_ == Flags::kSigns ? 4 : 8;
      for (Index first = 0; first < x.count; first += reach)
        choose_signed(x.part(first, reach), scale, levels + first);
      return;
    }
    const Index reach = flags_ == Flags::kShiftOfGroup ? x.count : 8;
    for (Index first = 0; first < x.count; first += reach) {
      Ints other[kLargestTile];
      const Floats error = choose_shifted(x.part(first, reach), scale, Ints{}, levels + first);
      const Ints better =
          choose_shifted(x.part(first, reach), scale, broadcast(kFlag), other) < error;
      for (Index i = 0; i < reach; ++i) levels[first + i] = better ? other[i] : levels[first + i];
    }
  }

  // The same where the flag is given. Returns the error.
  Floats choose_shifted(Columns x, Floats scale, Ints flag, Ints* levels) const {
    Floats rungs[kDigits];
    for (int digit = 0; digit < kDigits; ++digit) rungs[digit] = scale * value_of(flag + digit);
    Floats error{};
    for (Index first = 0; first < x.count; first += Size) {
      Floats targets[Size];
      for (Index j = 0; j < Size; ++j) targets[j] = x[first + j];
      error += nearest_entry(targets, x.weights + first, rungs, levels + first);
      for (Index j = 0; j < Size; ++j) levels[first + j] |= flag;
    }
    return error;
  }

  void choose_signed(Columns x, Floats scale, Ints* levels) const {
    Floats rungs[kDigits];
    for (int digit = 0; digit < kDigits; ++digit) rungs[digit] = scale * values_.values[digit];
    Floats sizes[8];
    Ints negative[8];
    Ints odd{};
    for (Index j = 0; j < x.count; ++j) {
      sizes[j] = abs(x[j]);
      negative[j] = x[j] < 0;
      odd ^= negative[j];
    }
    if (flags_ == Flags::kEvenSigns) {
      // Where the signs are odd, the value that loses least by it takes the wrong one.
      Floats least = broadcast(std::numeric_limits<float>::infinity());
      Ints victim{};
      for (int j = 0; j < 8; ++j) {
        Floats gap = abs(sizes[j] - rungs[0]);
        for (int digit = 1; digit < kDigits; ++digit) gap = min(gap, abs(sizes[j] - rungs[digit]));
        const Floats wrong = sizes[j] + rungs[0];
        const Floats loss = (wrong * wrong - gap * gap) * x.weights[j];
        victim = loss < least ? j : victim;
        least = min(loss, least);
      }
      for (int j = 0; j < 8; ++j) {
        const Ints flipped = odd & (victim == j);
        negative[j] ^= flipped;
        sizes[j] = flipped != 0 ? -sizes[j] : sizes[j];
      }
    }
    for (Index first = 0; first < x.count; first += Size)
      nearest_entry(sizes + first, x.weights + first, rungs, levels + first);
    for (Index j = 0; j < x.count; ++j) levels[j] |= negative[j] & kFlag;
  }

  // Finds the digits of the entry nearest to `targets`, and returns its squared error.
  Floats nearest_entry(const Floats* targets, const float* weights, const Floats* rungs,
                       Ints* digits) const {
    const auto cost = [&](int j, int digit) BITMILL_INLINE_LAMBDA {
      const Floats gap = targets[j] - rungs[digit];
      return gap * gap * weights[j];
    };
    Floats quarters[4][kQuarterMask + 1];
    for (int quarter = 0; quarter < 4; ++quarter) {
      unroll<Size == 8 ? kDigits * kDigits : kDigits>([&](int i) BITMILL_INLINE_LAMBDA {
        if constexpr (Size == 8) {
          quarters[quarter][i % kDigits + i / kDigits * kFlag] =
              cost(2 * quarter, i % kDigits) + cost(2 * quarter + 1, i / kDigits);
        } else {
          quarters[quarter][i] = cost(quarter, i);
        }
      });
    }
    // Costs are not negative, so they compare as integers, and their lowest bits can name the half.
    Ints slots[CodebookSearch::kMostSlots];
    Ints* next = slots;
    for (const int half : search_.second_halves) {
      const Floats sum = quarters[2][half & kQuarterMask] + quarters[3][half >> kQuarterBits];
      *next++ = (as<Ints>(sum) & ~kHalfMask) | half;
    }
#pragma GCC unroll 4
    for (const CodebookSearch::Step step : search_.steps)
      *next++ = min(slots[step.left], slots[step.right]);
    Ints best = broadcast(std::numeric_limits<std::int32_t>::max());
    Ints best_second{};
    const std::uint16_t* set = search_.sets.data();
    for (const auto [half, end] : search_.choices) {
      Ints second = min(slots[set[0]], slots[set[1]]);
      for (set += 2; set != search_.sets.data() + end; set += 2)
        second = min(second, min(slots[set[0]], slots[set[1]]));
      const Floats sum =
          quarters[0][half & kQuarterMask] + quarters[1][half >> kQuarterBits] + as<Floats>(second);
      const Ints total = (as<Ints>(sum) & ~kHalfMask) | half;
      best_second = total < best ? second : best_second;
      best = min(total, best);
    }
    const Ints entry = (best & kHalfMask) | (best_second & kHalfMask) << 2 * kQuarterBits;
    unroll<Size>(
        [&](int j) BITMILL_INLINE_LAMBDA { digits[j] = (entry >> j * kDigitBits) & (kFlag - 1); });
    return as<Floats>(best);
  }

  Flags flags_;
  LevelValues values_;
  const CodebookSearch& search_;
  float typical_level_;
};

template <class Levels>
class LatticeGrid final : public SearchingGrid<Levels> {
 public:
  using SearchingGrid<Levels>::SearchingGrid;

  Index tile() const override { return this->format().layout.group; }

  void round(Index first, const float* targets, const float* importance, Codes& codes,
             float* rounded) const override {
    const Levels& lattice = this->levels();
    const Layout& layout = this->format().layout;
    float weights[kLargestTile];
    normalize_importance(importance, tile(), weights);
    for (Index row = 0; row < kSlabRows; row += kLanes) {
      const Columns x{targets + row, weights, tile()};
      const Floats unit =
          load(&codes.scales[first / layout.block * kSlabRows + row]) * layout.fraction();
      Ints chosen[kLargestTile] = {};
      const Floats integer = choose_integer(x, unit, chosen);
      store(&codes.group_scales[first / layout.group * kSlabRows + row], integer);
      Levels::write_levels(chosen, x.count, &codes.levels[first / 4 * kSlabRows + row]);
      const Floats scale = unit * multiplier_of(layout.scaling, integer);
      for (Index j = 0; j < x.count; ++j)
        store(rounded + j * kSlabRows + row, scale * lattice.value_of(chosen[j]));
    }
  }

 private:
  // Each scale puts the entries in new places, so even a poor one is sometimes the luckiest. Half
  // of a 4-bit range has nearly all the gain, if its middle is a little above the even scale.
  Floats choose_integer(Columns x, Floats unit, Ints* chosen) const {
    constexpr int kTries = 8;
    constexpr float kMiddle = 1.2F;
    const Layout& layout = this->format().layout;
    const Floats middle =
        integer_for(layout.scaling, kMiddle * this->levels().even_scale(x) * reciprocal(unit));
    Floats integer = nearest_in(middle - (kTries - 1) / 2.0F,
                                {0, std::max(0, layout.group_scales.highest + 1 - kTries)});
    Best best;
    for (int i = 0; i < kTries && i <= layout.group_scales.highest; ++i, integer += 1) {
      Ints levels[kLargestTile];
      const Floats scale = unit * multiplier_of(layout.scaling, integer);
      const Ints better =
          best.consider({.scale = integer}, this->levels().measure(x, scale, levels).rr);
      for (Index j = 0; j < x.count; ++j) chosen[j] = better ? levels[j] : chosen[j];
    }
    return best.placement.scale;
  }
};

std::unique_ptr<Grid> make_lattice_grid(const Format& format) {
  if (format.lattice->size == 8) return std::make_unique<LatticeGrid<LatticeLevels<8>>>(format);
  return std::make_unique<LatticeGrid<LatticeLevels<4>>>(format);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(LatticeGridKernels, make_lattice_grid)
