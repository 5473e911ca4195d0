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

  // The best number of rows to give `quantize`. If that is more than a slab, the method runs on an
  // accelerator, and must be called from one thread at a time.
  virtual Index rows_at_once(const Grid& /*grid*/) const { return kSlabRows; }
  // Quantizes rows into `bytes`, as a file holds them.
  virtual void quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const = 0;
};

// One that chooses the codes of each slab once.
class SlabRounding : public Rounding {
 public:
  void quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const override;

 private:
  virtual void choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const = 0;
};

// Sets `errors` to the rows less what `bytes` stand for.
void find_errors(const Format& format, const std::byte* bytes, ConstMatrixView rows,
                 MatrixView errors);

// Each value goes to its nearest level, under the scales that give the least squared error. Columns
// count equally, or by `importance`: the mean square of the input that each multiplies.
class NearestRounding final : public SlabRounding {
 public:
  explicit NearestRounding(std::span<const float> importance = {});

 private:
  void choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const override;

  std::vector<float> weights_;
};

}  // namespace bitmill
