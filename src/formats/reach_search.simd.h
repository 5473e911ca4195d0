#pragma once

#include "formats/block_search.simd.h"

namespace bitmill::BITMILL_ISA {

// All of a grid but `round`, where one scale, and perhaps a whole zero point, serves several
// blocks. `Levels` is as for BlockSearch.
template <class Levels>
class ReachingGrid : public Grid {
 public:
  ReachingGrid(const Format& format, ScaleSearch search) : Grid(format), levels_(format, search) {}

  void fit(Index first, const float* values, const float* importance, float restored_gain,
           Codes& codes) const final {
    const Index reach = format().reach_in(codes.cols);
    thread_local Buffer<float> weights;
    normalize_importance(importance, reach, weights.at_least(reach));
    for (Index row = 0; row < kSlabRows; row += kLanes) {
      const Columns x{values + row, weights.data(), reach};
      const Step start = Levels::kHasOffset ? search_zero(x) : Step{levels_.search(x).scale};
      Moments sums;
      const Placement placement = start.placement();
      levels_.template measure<1>(x, &placement, &sums);
      const Refit best(start, sums);
      const Floats lost = clamp(best.error * reciprocal(best.energy), Floats{}, broadcast(1.0F));
      const Step step{storable(best.scale * (1 + restored_gain * lost)), start.zero};
      levels_.write(x, step.placement(), &codes.levels[first / 4 * kSlabRows + row]);
      for (Index col = first; col < first + reach; col += format().block_size) {
        const Index at = col / format().block_size * kSlabRows + row;
        store(&codes.scales[at], step.scale);
        store(&codes.offsets[at], step.scale);
        store(&codes.group_scales[at], broadcast(1.0F));
        store(&codes.group_offsets[at], step.zero);
      }
    }
  }

 protected:
  const Levels& levels() const { return levels_; }

 private:
  // A level q stands for scale * (q - zero).
  struct Step {
    Floats scale{};
    Floats zero{};

    Placement placement() const { return {scale, scale * zero}; }
  };

  // The scale that best suits the levels that a step gave.
  struct Refit {
    Floats scale, error, energy;

    BITMILL_INLINE Refit(Step step, const Moments& sums) {
      const Floats qq = sums.qq - step.zero * (2 * sums.q - step.zero * sums.w);
      const Floats qr = sums.qr - step.zero * sums.r;
      const Floats change = qr * reciprocal(qq);
      scale = step.scale + change;
      error = sums.rr - change * qr;
      energy = scale * scale * qq;
    }
  };

  // Runtimes hold scales in the model's own type, so these are exact in both F16 and BF16.
  BITMILL_INLINE Floats storable(Floats scale) const {
    constexpr float kLargest = 0x1.FEp15F;
    scale = as<Floats>(to_bfloat16(clamp(scale, broadcast(-kLargest), broadcast(kLargest))) << 16);
    return format().layout.scaling == Scaling::kPlain ? round_to_half(scale) : scale;
  }

  Step search_zero(Columns x) const {
    Floats low{};
    Floats high{};
    for (Index i = 0; i < x.count; ++i) {
      low = min(low, x[i]);
      high = max(high, x[i]);
    }
    const Range range = format().layout.levels;
    const auto steps = static_cast<float>(range.highest - range.lowest);
    Best best;  // Its offsets are zero points.
    for (const float overshoot : {-0.6F, -0.3F, 0.0F, 0.3F, 0.6F, 1.0F, 1.5F, 2.2F}) {
      const Floats scale = (high - low) / (steps + overshoot);
      const Floats zero = -(high + low) * reciprocal(2 * scale) - 0.5F;
      const Step tried[2] = {{scale, nearest_in(zero - 0.4999F, range)},
                             {scale, nearest_in(zero + 0.4999F, range)}};
      const Placement placements[2] = {tried[0].placement(), tried[1].placement()};
      Moments sums[2];
      levels_.template measure<2>(x, placements, sums);
      for (int i = 0; i < 2; ++i) {
        const Refit refit(tried[i], sums[i]);
        best.consider({refit.scale, tried[i].zero}, refit.error);
      }
    }
    return {best.placement.scale, best.placement.offset};
  }

  Levels levels_;
};

}  // namespace bitmill::BITMILL_ISA
