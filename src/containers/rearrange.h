#pragma once

#include "containers/tensor.h"

namespace bitmill {

// Each of these gives a view, which moves values only when they are read.

// Rows and columns exchanged. Blocks cannot be, so a quantized matrix becomes F32.
Tensor transposed(Tensor matrix);

// In each head, rows j and j + head_size / 2 become rows 2j and 2j + 1; of a vector, values do.
// The rows must be whole heads.
Tensor interleave_head_halves(Tensor tensor, Index head_size);
// Undoes that.
Tensor separate_head_halves(Tensor tensor, Index head_size);

}  // namespace bitmill
