#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/spill.h"
#include "methods/factor.h"
#include "methods/rounding.h"

namespace bitmill {

// Error feedback from row to row, as in YAQA. Errors in two outputs can cancel in the loss, by as
// much as the outputs' gradients go together. Rows are rounded in waves, the most sensitive first,
// and each wave aims off its own values to cancel the errors of those before it.
//
// Rows pull only on others of their *chain*, a run of adjacent rows, which bounds time and memory.
class RowFeedback {
 public:
  // Fixed, so that the result does not depend on the number of threads.
  static constexpr Index kWaves = 16;
  static Tiles tiles(Index chain_rows) { return {ceil_div(chain_rows, kWaves), false}; }

  // There is a factor for each chain in turn, of the gradients' second moments, with those tiles.
  // What is large goes to `spill`, which must outlive this.
  RowFeedback(std::span<const Factor> chains, Spill& spill);
  // For a later run, which has the same spill.
  std::vector<Index> saved() const;
  RowFeedback(std::span<const Index> saved, const Spill& spill);

  // Quantizes a whole matrix into `bytes`, each wave by `rounding`.
  void quantize(const Rounding& rounding, const Grid& grid, ConstMatrixView matrix,
                std::byte* bytes) const;

 private:
  // The part that one chain has in one wave: places [first, first + count) of all the chains'.
  struct Part {
    Index first;
    Index count;
    Index later;  // The places that follow it in its chain.
    Index pulls;  // Where in the spill their pulls on it are.
  };

  void aim(const Part& part, ConstMatrixView matrix, ConstMatrixView errors,
           MatrixView targets) const;

  const Spill* spill_;
  std::vector<Index> order_;  // The row at each place.
  std::vector<std::vector<Part>> waves_{kWaves};
};

}  // namespace bitmill
