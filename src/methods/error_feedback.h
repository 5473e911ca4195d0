#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "methods/factor.h"
#include "methods/rounding.h"

namespace bitmill {

// GPTQ: scales are fixed first; columns are then rounded from the most important down, each aiming
// off its own value to cancel the errors already made.
// Where a grid rounds a tile of columns at once, tiles take their place, and each chooses its own
// scale again when its targets are known.
class ErrorFeedback final : public SlabRounding {
 public:
  // `hessian` is the input's second moments, as `make_factor` takes them. Null if there is no
  // factor. `tiles` are those of the grids to be used.
  static std::unique_ptr<ErrorFeedback> make(ConstMatrixView hessian, Damping damping,
                                             std::span<const float> importance = {},
                                             const std::set<Index>& tiles = {1});

  Index rows_at_once(const Grid& grid) const override;
  void quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const override;

 private:
  ErrorFeedback() = default;
  void choose(const Grid& grid, ConstMatrixView rows, Codes& codes) const override;

  std::map<Index, Factor> factors_;
};

}  // namespace bitmill
