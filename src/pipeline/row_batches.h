#pragma once

#include <functional>

#include "containers/tensor.h"

namespace bitmill {

// Calls visit(first row, values) for each `step` of rows [first, first + count) of a tensor: on all
// threads if that is one slab, and otherwise on this one. Fails on a value that is not finite or is
// larger in size than `limit`.
void each_batch(const Tensor& tensor, Index first, Index count, Index step, float limit,
                const std::function<void(Index, ConstMatrixView)>& visit);

// All of it, likewise.
Matrix read_matrix(const Tensor& tensor, float limit);

// The largest size of value in each column.
std::vector<float> column_peaks(const Tensor& tensor);

}  // namespace bitmill
