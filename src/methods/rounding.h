#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "formats/grid.h"

namespace bitmill {

// A way to choose codes. It is made once for all the matrices that read one input, and is then
// used from many threads, on any grid.
class Rounding {
 public:
  virtual ~Rounding() = default;
  // Quantizes up to kSlabRows rows into `bytes`, as a file holds them.
  void quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const;

 private:
  virtual void choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const = 0;
};

// Each value goes to its nearest level, under the scales that give the least squared error. Columns
// count equally, or by `importance`: the mean square of the input that each multiplies.
class NearestRounding final : public Rounding {
 public:
  explicit NearestRounding(std::span<const float> importance = {});

 private:
  void choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const override;

  std::vector<float> weights_;
};

}  // namespace bitmill
