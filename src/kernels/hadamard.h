#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"

namespace bitmill {

// An orthogonal map that spreads each value over a block: signs first, then Sylvester's matrix,
// normalized, on each block. One with no signs is absent.
struct Hadamard {
  Index block = 1;  // A power of two that divides the number of signs.
  std::vector<float> signs{};

  bool present() const { return !signs.empty(); }
  bool operator==(const Hadamard&) const = default;

  // `in` and `out` may be the same.
  void apply(const float* in, float* out) const;
  void undo(float* values) const;
};

// Sylvester's matrix on each block of the rows, and on each of the columns.
void mix_both_ways(MatrixView matrix, Index block);

struct HadamardKernels {
  // Sylvester's matrix alone, which is its own inverse.
  void (*mix)(std::span<float> values, Index block);
};

}  // namespace bitmill
