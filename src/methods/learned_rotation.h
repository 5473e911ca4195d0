#pragma once

#include <functional>

#include "base/matrix.h"
#include "base/progress.h"

namespace bitmill {

inline constexpr Index kRotationSteps = 64;

// As in SpinQuant (Liu et al., 2024), Cayley steps move a rotation from the identity. What they
// lower is the squared 4-norm of each group of the rotated vectors, which stands in for its step.
// `draw` fills a matrix with fresh vectors at each step. Advances `progress` by one for each.
Matrix learn_rotation(Index size, const std::function<void(MatrixView)>& draw, Progress& progress);

}  // namespace bitmill
