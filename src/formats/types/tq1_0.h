#pragma once

#include "formats/fields.h"

namespace bitmill::types {

// Ternary levels, five to a byte.
struct Tq10 {
  static constexpr const char* kName = "TQ1_0";
  static constexpr int kGgufType = 34;
  static constexpr int kBytes = 54;
  static constexpr Layout kLayout{.block = 256, .group = 256, .levels = {-1, 1}};

  template <bool Packing>
  static void fields(Fields<Packing>& io, Block& block) {
    trits<5, 32>(io, block.levels.data());
    trits<5, 16>(io, &block.levels[160]);
    trits<4, 4>(io, &block.levels[240]);
    io.half(block.scale);
  }

  // A byte is a fraction of 256, rounded up, whose base-3 digits are values `Run` apart.
  template <Index Digits, Index Run, bool Packing>
  static void trits(Fields<Packing>& io, std::int8_t* values) {
    std::uint8_t bytes[Run];
    if constexpr (Packing) {
      for (Index i = 0; i < Run; ++i) {
        int number = 0;
        for (Index digit = 0; digit < 5; ++digit)
          number = 3 * number + (digit < Digits ? values[digit * Run + i] : 0);
        bytes[i] = static_cast<std::uint8_t>(ceil_div(Index{256} * number, 243));
      }
      std::memcpy(io.position(), bytes, Run);
    } else {
      std::memcpy(bytes, io.position(), Run);
      for (Index digit = 0; digit < Digits; ++digit) {
        for (Index i = 0; i < Run; ++i) {
          values[digit * Run + i] =
              static_cast<std::int8_t>((bytes[i] >= 86 ? 1 : 0) + (bytes[i] >= 171 ? 1 : 0));
          bytes[i] *= 3;
        }
      }
    }
    io.skip(Run);
  }
};

}  // namespace bitmill::types
