#pragma once

#include <string_view>
#include <vector>

namespace bitmill {

enum class Isa { kScalar, kAvx2, kAvx512, kNeon };

std::string_view isa_name(Isa isa);
// Those that this processor runs, the best last.
std::vector<Isa> supported_isas();
// The best, unless `set_isa` or the environment's BITMILL_ISA names another.
Isa active_isa();
// Weights and grids keep the instruction set that they were made under.
void set_isa(Isa isa);

// Defined by BITMILL_OFFER, in the *.simd.cpp file that implements the Table.
template <class Table, Isa>
const Table& table_for();

template <class Table>
const Table& dispatch() {
  switch (active_isa()) {
#if defined(__x86_64__)
    case Isa::kAvx2:
      return table_for<Table, Isa::kAvx2>();
    case Isa::kAvx512:
      return table_for<Table, Isa::kAvx512>();
#elif defined(__aarch64__)
    case Isa::kNeon:
      return table_for<Table, Isa::kNeon>();
#endif
    default:
      return table_for<Table, Isa::kScalar>();
  }
}

}  // namespace bitmill
