#pragma once

#include <limits>

#include "formats/grid.h"
#include "simd/simd.h"

// The search for one group's scale and offset, on evenly spaced levels, for kLanes rows at once.
namespace bitmill::BITMILL_ISA {

using namespace simd;

inline float knob(const char* name, float fallback) {
  const char* v = getenv(name);
  return v ? atof(v) : fallback;
}
#define KNOB(n, d)                     \
  ([] {                                \
    static const float v = knob(n, d); \
    return v;                          \
  }())

// Zero where the true reciprocal would be too large to use.
BITMILL_INLINE Floats reciprocal(Floats value) { return abs(value) > 1e-30F ? 1.0F / value : 0; }

BITMILL_INLINE Floats nearest_in(Floats value, Range range) {
  return round(clamp(value, broadcast(static_cast<float>(range.lowest)),
                     broadcast(static_cast<float>(range.highest))));
}

// A level stands for scale * level - offset.
struct Placement {
  Floats scale;
  Floats offset;
};

// Keeps, lane by lane, the placement with the least error.
struct Best {
  Placement placement{};
  Floats error = broadcast(std::numeric_limits<float>::infinity());

  BITMILL_INLINE void consider(Placement candidate, Floats its_error) {
    const Ints better = its_error < error;
    placement.scale = better ? candidate.scale : placement.scale;
    placement.offset = better ? candidate.offset : placement.offset;
    error = better ? its_error : error;
  }
};

// Weighted sums over levels q and residuals r. They are of residuals, not of values, so that a
// small error is not lost in the difference of two large sums.
struct Moments {
  Floats w{}, q{}, r{}, qq{}, qr{}, rr{};

  // The a and b for which a * q + b is nearest to r; b is zero if the levels cannot tell it from a.
  BITMILL_INLINE std::pair<Floats, Floats> regress() const {
    const Floats determinant = w * qq - q * q;
    const Floats b = determinant > 1e-5F * w * qq ? (qq * r - q * qr) * reciprocal(determinant) : 0;
    return {slope_given(b), b};
  }
  BITMILL_INLINE Floats slope_given(Floats b) const { return (qr - b * q) * reciprocal(qq); }
};

template <bool HasOffset>
class Group {
 public:
  // `values` points into a slab, and `weights` has one for each column.
  Group(const Layout& layout, const float* values, const float* weights)
      : layout_(layout), values_(values), weights_(weights) {
    for (int i = 0; i < layout.group; ++i) total_weight_ += weights[i];
  }

  BITMILL_INLINE Floats value(Index i) const { return load(values_ + i * kSlabRows); }

  // A caller that uses only some of the sums pays only for those.
  BITMILL_INLINE Moments measure(Placement placement) const {
    const Floats inverse = reciprocal(placement.scale);
    const Floats negated = -placement.scale;
    const Range levels = layout_.levels;
    Moments sums{.w = broadcast(total_weight_)};
    for (Index first = 0; first < layout_.group; first += 8) {
      unroll<8>([&](Index i) BITMILL_INLINE_LAMBDA {
        const Floats x = HasOffset ? value(first + i) + placement.offset : value(first + i);
        const Floats q = nearest_in(x * inverse, levels);
        const Floats r = fma(q, negated, x);
        const Floats weighted_q = q * weights_[first + i];
        const Floats weighted_r = r * weights_[first + i];
        sums.qq = fma(weighted_q, q, sums.qq);
        sums.qr = fma(weighted_q, r, sums.qr);
        sums.rr = fma(weighted_r, r, sums.rr);
        if constexpr (HasOffset) {
          sums.q += weighted_q;
          sums.r += weighted_r;
        }
      });
    }
    return sums;
  }

  // The best placement, with scale and offset free to take any value.
  Placement search() const {
    Floats low = value(0);
    Floats high = low;
    for (Index i = 1; i < layout_.group; ++i) {
      low = min(low, value(i));
      high = max(high, value(i));
    }
    Best best;
    if constexpr (HasOffset) {
      search_range(offset_has_one_sign() ? min(low, Floats{}) : low, high, best);
    } else {
      search_peak(high > -low ? high : low, best);
    }
    if (layout_.group <= 32)
      for (int i = 0; i < KNOB("LLOYD", 1); ++i) try_and_refit(best.placement, best);
    return best.placement;
  }

 private:
  bool offset_has_one_sign() const { return layout_.group_offsets.lowest == 0; }

  // Rounds with `start`, then moves scale and offset to where they suit those levels best.
  BITMILL_INLINE void try_and_refit(Placement start, Best& best) const {
    const Moments sums = measure(start);
    Floats b{};
    if constexpr (HasOffset) {
      b = sums.regress().second;
      if (offset_has_one_sign()) b = b > start.offset ? 0 : b;
    }
    const Floats a = sums.slope_given(b);
    best.consider({start.scale + a, start.offset - b}, sums.rr - a * sums.qr - b * sums.r);
  }

  // Puts the value of largest size at or near either end of the levels.
  void search_peak(Floats peak, Best& best) const {
    const auto lowest = static_cast<float>(layout_.levels.lowest);
    const auto highest = static_cast<float>(layout_.levels.highest);
    if (layout_.group > 32) return best.consider({peak / highest, Floats{}}, Floats{});
    for (int i = -KNOB("LN", 6); i <= KNOB("LP", 7); ++i) {
      try_and_refit({peak * (1 / (lowest - KNOB("LS", 0.2F) * static_cast<float>(i))), Floats{}},
                    best);
    }
    if (lowest == -highest) return;
    for (int i = -KNOB("SN", 2); i <= KNOB("SP", 3); ++i) {
      try_and_refit({peak * (1 / (highest + KNOB("SS", 0.3F) * static_cast<float>(i))), Floats{}},
                    best);
    }
  }

  // Lets each extreme fall a little short of its end of the levels, or beyond it.
  void search_range(Floats low, Floats high, Best& best) const {
    const auto highest = static_cast<float>(layout_.levels.highest);
    const int n = KNOB("AN", 5);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        const float below = KNOB("A0", -0.5F) + KNOB("AS", 0.3F) * i;
        const float above = KNOB("A0", -0.5F) + KNOB("AS", 0.3F) * j;
        const Floats scale = (high - low) * (1 / (highest + below + above));
        Floats offset = -low - below * scale;
        if (offset_has_one_sign()) offset = max(offset, Floats{});
        try_and_refit({scale, offset}, best);
      }
    }
  }

  const Layout& layout_;
  const float* values_;
  const float* weights_;
  float total_weight_ = 0;
};

}  // namespace bitmill::BITMILL_ISA
