#pragma once

#include <cstdint>
#include <vector>

#include "formats/block.h"

namespace bitmill {

// A codebook arranged for finding its nearest entry exactly, with the same steps in every lane.
//
// An entry's cost is the sum of its two halves' costs, and there are few different halves. So each
// first half needs only the cheapest of the second halves that go with it. These sets overlap, and
// the minima that many of them share are taken once.
struct CodebookSearch {
  // Slots hold costs: first those of the second halves, then the result of each step in turn.
  struct Step {
    std::uint16_t left;
    std::uint16_t right;
  };
  struct Choice {
    std::uint16_t first_half;
    std::uint16_t end;  // Of its part of `sets`, which has an even length.
  };
  static constexpr std::size_t kMostSlots = 512;

  std::vector<std::uint16_t> second_halves;
  std::vector<Step> steps;
  std::vector<Choice> choices;
  std::vector<std::uint16_t> sets;  // For each choice, the slots that cover its second halves.

  // Made on first use, and kept.
  static const CodebookSearch& of(const Lattice& lattice);
};

}  // namespace bitmill
