#include <algorithm>
#include <numeric>

#include "formats/grid_kernels.h"
#include "formats/group_search.simd.h"

// The grid of every format whose levels are evenly spaced.
namespace bitmill::BITMILL_ISA {
namespace {

BITMILL_INLINE Floats storable(Floats value) {
  return round_to_half(clamp(value, broadcast(-kLargestHalf), broadcast(kLargestHalf)));
}

BITMILL_INLINE Words level_byte(Floats level, Index col) {
  return (as<Words>(round_to_ints(level)) & 0xFFU) << static_cast<int>(col % 4 * 8);
}

// One block of kLanes rows.
template <bool HasOffset>
class BlockSearch {
 public:
  BlockSearch(const Layout& layout, const float* values, const float* weights)
      : layout_(layout), groups_(layout.groups()), values_(values), weights_(weights) {
    for (int g = 0; g < groups_; ++g) integers_[g] = group(g).search();
    if (groups_ == 1) {
      unit_ = {storable(integers_[0].scale), storable(integers_[0].offset)};
      integers_[0] = {broadcast(1.0F), broadcast(HasOffset ? 1.0F : 0.0F)};
      return;
    }
    unit_.scale = choose_unit(&Placement::scale, layout.group_scales);
    if constexpr (HasOffset) unit_.offset = choose_unit(&Placement::offset, layout.group_offsets);
    for (int g = 0; g < groups_; ++g) integers_[g] = choose_integers(group(g), integers_[g]);
    if (KNOB("REFIT", 1)) refit_unit();
  }

  void write(Index first_col, Index first_row, Codes& codes) const {
    const Index block_at = first_col / layout_.block * kSlabRows + first_row;
    store(&codes.scales[block_at], unit_.scale);
    store(&codes.offsets[block_at], unit_.offset);
    for (int g = 0; g < groups_; ++g) {
      const Index col = first_col + Index{g} * layout_.group;
      const Index group_at = col / layout_.group * kSlabRows + first_row;
      store(&codes.group_scales[group_at], integers_[g].scale);
      store(&codes.group_offsets[group_at], integers_[g].offset);
      const Placement placement = times_unit(integers_[g]);
      const Floats inverse = reciprocal(placement.scale);
      const float* values = values_ + Index{g} * layout_.group * kSlabRows;
      for (Index first = 0; first < layout_.group; first += 4) {
        Words four{};
        unroll<4>([&](Index i) BITMILL_INLINE_LAMBDA {
          const Floats x = load(values + (first + i) * kSlabRows) + placement.offset;
          four |= level_byte(nearest_in(x * inverse, layout_.levels), i);
        });
        store(&codes.levels[(col + first) / 4 * kSlabRows + first_row], four);
      }
    }
  }

 private:
  Group<HasOffset> group(Index g) const {
    return {layout_, values_ + g * layout_.group * kSlabRows, weights_ + g * layout_.group};
  }

  BITMILL_INLINE Placement times_unit(Placement integers) const {
    return {unit_.scale * integers.scale, unit_.offset * integers.offset};
  }

  // The unit that puts the groups' largest scale, or offset, at the far end of its range.
  Floats choose_unit(Floats Placement::*field, Range range) const {
    Floats peak{};
    for (int g = 0; g < groups_; ++g) {
      peak = abs(integers_[g].*field) > abs(peak) ? integers_[g].*field : peak;
    }
    return storable(peak / static_cast<float>(range.lowest < 0 ? range.lowest : range.highest));
  }

  // Tries the integers around the ideal placement, each with its own best levels.
  Placement choose_integers(const Group<HasOffset>& group, Placement ideal) const {
    const Floats scale = ideal.scale * reciprocal(unit_.scale);
    Best best;
    const auto consider = [&](Placement integers) BITMILL_INLINE_LAMBDA {
      best.consider(integers, group.measure(times_unit(integers)).rr);
    };
    const float n = KNOB("NI", 1);
    for (float step = -n; step <= n; ++step) {
      const Floats integer = nearest_in(scale + step, layout_.group_scales);
      if constexpr (HasOffset) {
        // The middle of the levels stays where it was.
        const float middle = static_cast<float>(layout_.levels.highest) / 2;
        const Floats offset = (ideal.offset + (integer * unit_.scale - ideal.scale) * middle) *
                              reciprocal(unit_.offset);
        const float m = KNOB("NO", 1);
        for (float shift = -m; shift <= m; ++shift) {
          consider({integer, nearest_in(offset + shift, layout_.group_offsets)});
        }
      } else {
        consider({integer, Floats{}});
      }
    }
    return best.placement;
  }

  // With all the integers known, the two units are a least-squares problem.
  void refit_unit() {
    Moments block;
    for (int g = 0; g < groups_; ++g) {
      const Moments sums = group(g).measure(times_unit(integers_[g]));
      const auto [scale, offset] = integers_[g];
      block.w += offset * offset * sums.w;
      block.q += offset * scale * sums.q;
      block.r += offset * sums.r;
      block.qq += scale * scale * sums.qq;
      block.qr += scale * sums.qr;
    }
    const auto [a, b] = block.regress();
    unit_ = {storable(unit_.scale + a), storable(unit_.offset - b)};
  }

  const Layout& layout_;
  int groups_;
  const float* values_;
  const float* weights_;
  Placement unit_{};
  // Each group's ideal placement at first, then its multiples of the unit.
  Placement integers_[Block::kMostGroups];
};

template <bool HasOffset>
class UniformGrid final : public Grid {
 public:
  explicit UniformGrid(const Format& format) : Grid(format) {}

  void fit(Index first, const float* values, const float* importance, Codes& codes) const override {
    const Layout& layout = format().layout;
    // Only ratios matter, and these keep every sum in range.
    const float top = *std::max_element(importance, importance + layout.block);
    float weights[Block::kMostValues];
    for (int i = 0; i < layout.block; ++i) {
      weights[i] = top > 0 ? std::max(importance[i] / top, 1e-9F) : 1;
    }
    for (Index row = 0; row < kSlabRows; row += kLanes) {
      BlockSearch<HasOffset>(layout, values + row, weights).write(first, row, codes);
    }
  }

  void round(Index first, const float* targets, Codes& codes, float* rounded) const override {
    const Layout& layout = format().layout;
    const Index block_at = first / layout.block * kSlabRows;
    const Index group_at = first / layout.group * kSlabRows;
    std::uint32_t* levels = &codes.levels[first / 4 * kSlabRows];
    for (Index row = 0; row < kSlabRows; row += kLanes) {
      const Floats scale =
          load(&codes.scales[block_at + row]) * load(&codes.group_scales[group_at + row]);
      const Floats offset =
          load(&codes.offsets[block_at + row]) * load(&codes.group_offsets[group_at + row]);
      const Floats level =
          nearest_in((load(targets + row) + offset) * reciprocal(scale), layout.levels);
      const Words others = load<Words>(levels + row) & ~(0xFFU << (first % 4 * 8));
      store(levels + row, others | level_byte(level, first));
      store(rounded + row, scale * level - offset);
    }
  }
};

std::unique_ptr<Grid> make(const Format& format) {
  if (format.layout.has_offset()) return std::make_unique<UniformGrid<true>>(format);
  return std::make_unique<UniformGrid<false>>(format);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(UniformGridKernels, make)
