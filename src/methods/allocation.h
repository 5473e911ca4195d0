#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/numbers.h"

namespace bitmill {

// One way to store a tensor.
struct Offer {
  Index bytes;
  double loss;
};

// Picks one of each tensor's offers, for a low total loss within `budget` bytes: from the smallest
// of each, it keeps taking the step that saves the most loss for each byte, among those that fit.
// If even the smallest do not fit, it returns those.
std::vector<std::size_t> allocate(std::span<const std::vector<Offer>> tensors, Index budget);

}  // namespace bitmill
