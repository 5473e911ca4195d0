#pragma once

#include <array>
#include <vector>

#include "formats/fields.h"
#include "formats/types/codebooks.h"

namespace bitmill {

// A lattice format's levels as its file holds them.
struct LatticeCodes {
  std::array<std::uint16_t, Block::kMostValues / 4> entries;
  std::array<std::uint8_t, Block::kMostValues / 8> flags;  // A bit for each level.

  // Seven signs, which imply the eighth.
  template <bool Packing>
  void even_signs(Fields<Packing>& io, Index eight) {
    io.template bits<Bits{0, 7}>(flags[eight]);
    if constexpr (!Packing) flags[eight] |= __builtin_parity(flags[eight]) << 7;
  }

  // One flag for `Eights` times eight levels.
  template <int Eights, bool Packing>
  void shared_flag(Fields<Packing>& io, Index first_eight) {
    io.template bits<Bits{0, 1}>(flags[first_eight]);
    if constexpr (!Packing) std::fill_n(&flags[first_eight], Eights, flags[first_eight] * 0xFF);
  }
};

// Lets a lattice format list its fields in terms of LatticeCodes, in `Type::lattice_fields`.
template <class Type>
class LatticeType {
 public:
  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    constexpr int kSize = Type::kLattice.size;
    constexpr int kDigitBits = Type::kLattice.digit_bits();
    using Digits = std::conditional_t<kSize == 8, std::uint64_t, std::uint32_t>;
    static const Tables<Digits> tables(Type::kLattice);
    std::int8_t* levels = block.levels.data();
    LatticeCodes codes{};
    if constexpr (Packing) {
      for (Index i = 0; i < Block::kMostValues / kSize; ++i) {
        unsigned spelled = 0;
        for (int j = 0; j < kSize; ++j)
          spelled |= (levels[i * kSize + j] & ((1U << kDigitBits) - 1)) << (j * kDigitBits);
        codes.entries[i] = tables.entry_spelled[spelled];
      }
    }
    Fields<Packing> flags(reinterpret_cast<std::byte*>(codes.flags.data()));
    if constexpr (Packing) flags.template bitmap<Block::kMostValues, kDigitBits>(levels);
    Type::lattice_fields(io, block, codes);
    if constexpr (!Packing) {
      const Digits* digits = tables.digits_of.data();
      for (Index i = 0; i < Block::kMostValues / kSize; ++i)
        write_as(levels + i * kSize, digits[codes.entries[i]]);
      flags.template bitmap<Block::kMostValues, kDigitBits>(levels);
    }
  }

 private:
  template <class Digits>
  struct Tables {
    std::vector<Digits> digits_of;  // A byte each.
    std::vector<std::uint16_t> entry_spelled;

    __attribute__((noinline)) explicit Tables(const Lattice& lattice)
        : entry_spelled(1 << (lattice.size * lattice.digit_bits())) {
      for (const std::uint16_t entry : lattice.entries) {
        entry_spelled[entry] = static_cast<std::uint16_t>(digits_of.size());
        Digits& digits = digits_of.emplace_back();
        for (int j = 0; j < lattice.size; ++j) {
          digits |= static_cast<Digits>((entry >> (j * lattice.digit_bits())) &
                                        ((1 << lattice.digit_bits()) - 1))
                    << (8 * j);
        }
      }
    }
  };
};

}  // namespace bitmill
