#pragma once

#include "kernels/panel.simd.h"

namespace bitmill::BITMILL_ISA {

// Where every level times every group scale fits a byte, perhaps negated (Q3_K spans -124 to 128),
// the two are multiplied before the product. That is exact, and leaves one scale for the block.
struct Folding {
  int sign = 0;  // Zero if the products do not fit.
  Range products{};
};

constexpr Folding find_folding(Layout layout) {
  if (layout.groups() == 1 || layout.has_table()) return {};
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

// Gives one block of a panel in the form that `add_block` takes, folded if that is wanted and
// exact.
template <Layout L, bool WantsFolding>
class BlockReader {
  static constexpr Folding kFolding = WantsFolding ? find_folding(L) : Folding{};

 public:
  static constexpr Arithmetic kArithmetic = kFolding.sign == 0
                                                ? PanelBlock<L>::kArithmetic
                                                : arithmetic_for(L, kFolding.products, L.block);

  BITMILL_INLINE explicit BlockReader(const std::byte* bytes) : block_(bytes) {
    const Floats unit = block_.scale();
    if constexpr (kFolding.sign != 0) {
      factors_.fields[0] = as<Words>(unit * static_cast<float>(kFolding.sign));
      block_.each_group_scale([&](int group, Ints above) BITMILL_INLINE_LAMBDA {
        multipliers_[group] = as<Words>(kFolding.sign * (above + L.group_scales.lowest));
      });
    } else if constexpr (L.groups() == 1) {
      factors_.fields[0] = as<Words>(unit);
    } else {
      const Floats lowest = unit * static_cast<float>(L.group_scales.lowest);
      block_.each_group_scale([&](int group, Ints above) BITMILL_INLINE_LAMBDA {
        factors_.fields[group] = as<Words>(L.scaling == Scaling::kPlain
                                               ? fma(to_floats(above), unit, lowest)
                                               : unit * multiplier_of(L.scaling, to_floats(above)));
      });
    }
    block_.read_offsets(factors_.fields + kArithmetic.groups());
  }

  BITMILL_INLINE const Factors<kArithmetic>& factors(int /*vector*/) const { return factors_; }

  template <int Step>
  BITMILL_INLINE Words codes(int /*vector*/, int stretch) const {
    const Words stored = block_.template codes<Step>(stretch);
    if constexpr (kFolding.sign == 0) return stored;
    // One multiplication serves a lane's four bytes: with the lift, each byte's result is in 0 to
    // 255, so all borrows cancel.
    constexpr bool kFull = kArithmetic.largest_code == 255;
    constexpr std::uint32_t kLift = (kFull ? 128 : kArithmetic.zero) * kEachByte;
    const Words multiplier = multipliers_[(32 * stretch + 4 * Step) / L.group];
    const Words lifted =
        (stored - PanelBlock<L>::kArithmetic.zero * kEachByte) * multiplier + kLift;
    return kFull && kSignedFullBytes ? lifted ^ kLift : lifted;
  }

 private:
  static constexpr std::uint32_t kEachByte = 0x01010101;

  PanelBlock<L> block_;
  Factors<kArithmetic> factors_;
  Words multipliers_[L.groups()];
};

}  // namespace bitmill::BITMILL_ISA
