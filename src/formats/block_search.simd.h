#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "formats/grid.h"
#include "formats/scales.simd.h"

// The choice of a block's scales, for kLanes rows at once, whatever its levels are like.
namespace bitmill::BITMILL_ISA {

// Zero where the true reciprocal would be too large to use.
BITMILL_INLINE Floats reciprocal(Floats value) { return abs(value) > 1e-30F ? 1.0F / value : 0; }

BITMILL_INLINE Floats nearest_in(Floats value, Range range) {
  return round(clamp(value, broadcast(static_cast<float>(range.lowest)),
                     broadcast(static_cast<float>(range.highest))));
}

// A level's value q stands for scale * q - offset.
struct Placement {
  Floats scale{};
  Floats offset{};
};

// Weighted sums over level values q and residuals r. They are of residuals, not of values, so that
// a small error is not lost in the difference of two large sums.
struct Moments {
  Floats w{}, q{}, r{}, qq{}, qr{}, rr{};

  BITMILL_INLINE void add(float weight, Floats level, Floats residual) {
    const Floats weighted_q = level * weight;
    const Floats weighted_r = residual * weight;
    q += weighted_q;
    r += weighted_r;
    qq = fma(weighted_q, level, qq);
    qr = fma(weighted_q, residual, qr);
    rr = fma(weighted_r, residual, rr);
  }

  // The b, and then the a, for which a * q + b is nearest to r. b is zero if the levels cannot tell
  // it from a.
  BITMILL_INLINE Floats intercept() const {
    const Floats determinant = w * qq - q * q;
    return determinant > 1e-5F * w * qq ? (qq * r - q * qr) * reciprocal(determinant) : 0;
  }
  BITMILL_INLINE Floats slope_given(Floats b) const { return (qr - b * q) * reciprocal(qq); }
};

// Keeps, lane by lane, the placement with the least error.
struct Best {
  Placement placement{};
  Floats error = broadcast(std::numeric_limits<float>::infinity());

  // Returns the lanes in which the candidate won.
  BITMILL_INLINE Ints consider(Placement candidate, Floats its_error) {
    const Ints better = its_error < error;
    placement.scale = better ? candidate.scale : placement.scale;
    placement.offset = better ? candidate.offset : placement.offset;
    error = better ? its_error : error;
    return better;
  }

  // Considers the placement that best suits the levels that `start` gave, with its offset less `b`.
  BITMILL_INLINE void consider_refitted(Placement start, const Moments& sums, Floats b) {
    const Floats a = sums.slope_given(b);
    consider({start.scale + a, start.offset - b}, sums.rr - a * sums.qr - b * sums.r);
  }
  BITMILL_INLINE void consider_refitted(Placement start, const Moments& sums) {
    const Floats a = sums.qr * reciprocal(sums.qq);
    consider({start.scale + a, start.offset}, sums.rr - a * sums.qr);
  }
};

// Some columns of kLanes rows of a slab, and a weight for each column.
struct Columns {
  const float* values;
  const float* weights;
  Index count;

  BITMILL_INLINE Floats operator[](Index i) const { return load(values + i * kSlabRows); }
  Columns part(Index first, Index size) const {
    return {values + first * kSlabRows, weights + first, size};
  }
};

// Only the ratios of importance matter, and these keep every sum in range.
inline void normalize_importance(const float* importance, Index count, float* weights) {
  const float top = *std::max_element(importance, importance + count);
  for (Index i = 0; i < count; ++i) weights[i] = top > 0 ? std::max(importance[i] / top, 1e-9F) : 1;
}

// The placement that kLanes rows of `codes` give to a column.
BITMILL_INLINE Placement placement_in(const Codes& codes, const Layout& layout, Index col,
                                      Index row) {
  const Index block_at = col / layout.block * kSlabRows + row;
  const Index group_at = col / layout.group * kSlabRows + row;
  return {load(&codes.scales[block_at]) * layout.fraction() *
              multiplier_of(layout.scaling, load(&codes.group_scales[group_at])),
          load(&codes.offsets[block_at]) * load(&codes.group_offsets[group_at])};
}

// `Levels` knows how a format's values round. For the columns of one group it offers
//   search(columns):                       the best placement, if it could be anything;
//   measure<n>(columns, placements, sums): the Moments of the best levels under each placement;
//   write(columns, placement, words):      those levels as Codes holds them, and their Moments;
// and it says whether it kHasOffset, and whether it kIsQuick enough to try several integers.
template <class Levels>
class BlockSearch {
 public:
  BlockSearch(const Layout& layout, const Levels& levels, Columns block)
      : layout_(layout), levels_(levels), block_(block), groups_(layout.groups()) {
    for (int g = 0; g < groups_; ++g) integers_[g] = levels.search(group(g));
    if (groups_ == 1) {
      unit_ = {storable(integers_[0].scale), storable(integers_[0].offset)};
      integers_[0] = {broadcast(1.0F), broadcast(Levels::kHasOffset ? 1.0F : 0.0F)};
      return;
    }
    unit_.scale =
        unit_is_free() ? choose_unit(&Placement::scale, layout.group_scales) : broadcast(1.0F);
    if constexpr (Levels::kHasOffset)
      unit_.offset = choose_unit(&Placement::offset, layout.group_offsets);
    for (int g = 0; g < groups_; ++g) integers_[g] = choose_integers(group(g), integers_[g]);
  }

  void write(Index first_col, Index first_row, float restored_gain, Codes& codes) {
    Moments of_units;
    for (Index g = 0; g < groups_; ++g) {
      const Index col = first_col + g * layout_.group;
      const Index group_at = col / layout_.group * kSlabRows + first_row;
      store(&codes.group_scales[group_at], integers_[g].scale);
      store(&codes.group_offsets[group_at], integers_[g].offset);
      const Moments sums = levels_.write(group(g), times_unit(integers_[g]),
                                         &codes.levels[col / 4 * kSlabRows + first_row]);
      const Floats scale = factor_of(integers_[g].scale);
      const Floats offset = integers_[g].offset;
      of_units.qq += scale * scale * sums.qq;
      of_units.qr += scale * sums.qr;
      of_units.rr += sums.rr;
      if constexpr (Levels::kHasOffset) {
        of_units.w += offset * offset * sums.w;
        of_units.q += offset * scale * sums.q;
        of_units.r += offset * sums.r;
      }
    }
    if (unit_is_free()) refit_unit(of_units, restored_gain);
    const Index block_at = first_col / layout_.block * kSlabRows + first_row;
    store(&codes.scales[block_at], unit_.scale);
    store(&codes.offsets[block_at], unit_.offset);
  }

 private:
  Columns group(Index g) const { return block_.part(g * layout_.group, layout_.group); }

  bool unit_is_free() const {
    return layout_.scaling == Scaling::kPlain || layout_.scaling == Scaling::kOddGroups;
  }
  BITMILL_INLINE Floats storable(Floats value) const {
    if (!unit_is_free()) return value;
    return round_to_half(clamp(value, broadcast(-kLargestHalf), broadcast(kLargestHalf)));
  }

  BITMILL_INLINE Floats factor_of(Floats integer) const {
    return layout_.fraction() * multiplier_of(layout_.scaling, integer);
  }
  BITMILL_INLINE Placement times_unit(Placement integers) const {
    return {unit_.scale * factor_of(integers.scale), unit_.offset * integers.offset};
  }

  // The unit that puts the groups' largest scale, or offset, at the far end of its range.
  Floats choose_unit(Floats Placement::* field, Range range) const {
    Floats peak{};
    for (int g = 0; g < groups_; ++g) {
      peak = abs(integers_[g].*field) > abs(peak) ? integers_[g].*field : peak;
    }
    const auto end = static_cast<float>(range.lowest < 0 ? range.lowest : range.highest);
    return storable(peak / factor_of(broadcast(end)));
  }

  // Tries the integers on either side of the ideal placement, each with its own best levels.
  Placement choose_integers(Columns columns, Placement ideal) const {
    const Floats near =
        integer_for(layout_.scaling, ideal.scale * reciprocal(unit_.scale * layout_.fraction()));
    if constexpr (!Levels::kIsQuick) {
      return {.scale = nearest_in(near, layout_.group_scales)};
    } else {
      constexpr int kCount = Levels::kHasOffset ? 4 : 2;
      const auto side = [](int bit) { return bit != 0 ? 0.4999F : -0.4999F; };
      Placement integers[kCount];
      Placement placements[kCount];
      unroll<kCount>([&](int k) BITMILL_INLINE_LAMBDA {
        integers[k].scale = nearest_in(near + side(k & 1), layout_.group_scales);
        if constexpr (Levels::kHasOffset) {
          // The middle of the levels stays where it was.
          const float middle = static_cast<float>(layout_.levels.highest) / 2;
          const Floats offset =
              ideal.offset + (integers[k].scale * unit_.scale - ideal.scale) * middle;
          integers[k].offset =
              nearest_in(offset * reciprocal(unit_.offset) + side(k & 2), layout_.group_offsets);
        }
        placements[k] = times_unit(integers[k]);
      });
      Moments sums[kCount];
      levels_.template measure<kCount>(columns, placements, sums);
      Best best;
      unroll<kCount>([&](int k) BITMILL_INLINE_LAMBDA { best.consider(integers[k], sums[k].rr); });
      return best.placement;
    }
  }

  // With all the integers known, the two units are a least-squares problem. Its answer is smaller
  // than the values by the share that the error has of their energy.
  void refit_unit(const Moments& sums, float restored_gain) {
    const Floats b = Levels::kHasOffset ? sums.intercept() : Floats{};
    const Floats a = sums.slope_given(b);
    const Floats scale = unit_.scale + a;
    const Floats offset = unit_.offset - b;
    const Floats error = max(sums.rr - a * sums.qr - b * sums.r, Floats{});
    const Floats energy =
        scale * scale * sums.qq - 2 * scale * offset * sums.q + offset * offset * sums.w;
    const Floats gain =
        1 + restored_gain * clamp(error * reciprocal(energy), Floats{}, broadcast(1.0F));
    unit_ = {storable(scale * gain), storable(offset * gain)};
  }

  const Layout& layout_;
  const Levels& levels_;
  Columns block_;
  int groups_;
  Placement unit_;
  // Each group's ideal placement at first, then its integers.
  Placement integers_[Block::kMostGroups];
};

// All of a grid but `round`.
template <class Levels>
class SearchingGrid : public Grid {
 public:
  template <class... More>
  explicit SearchingGrid(const Format& format, More... more)
      : Grid(format), levels_(format, more...) {}

  void fit(Index first, const float* values, const float* importance, float restored_gain,
           Codes& codes) const final {
    const Layout& layout = format().layout;
    float weights[Block::kMostValues];
    normalize_importance(importance, layout.block, weights);
    for (Index row = 0; row < kSlabRows; row += kLanes) {
      BlockSearch<Levels>(layout, levels_, {values + row, weights, layout.block})
          .write(first, row, restored_gain, codes);
    }
  }

 protected:
  const Levels& levels() const { return levels_; }

 private:
  Levels levels_;
};

}  // namespace bitmill::BITMILL_ISA
