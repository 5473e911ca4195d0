#pragma once

#include <vector>

#include "formats/trellis.h"
#include "methods/factor.h"

namespace bitmill {

// Codes a matrix as in QTIP: both sides are scaled and mixed until its values are nearly normal,
// and tiles are then searched with error feedback. `hessian` is the input's second moments, whole
// and on the host. The result is laid out as TrellisShape says.
std::vector<std::byte> code_trellis(ConstMatrixView matrix, ConstMatrixView hessian,
                                    Damping damping, int bits);

}  // namespace bitmill
