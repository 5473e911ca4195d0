#pragma once

#include <functional>
#include <vector>

#include "containers/tensor.h"

namespace bitmill {

// Each of these gives a view, which moves values only when they are read.

// Rows and columns exchanged. Blocks cannot be, so a quantized matrix becomes F32.
Tensor transposed(Tensor matrix);

// The same for a matrix of 32-bit integers.
Tensor transposed_words(Tensor words);

// In each head, rows j and j + head_size / 2 become rows 2j and 2j + 1; of a vector, values do.
// The rows must be whole heads.
Tensor interleave_head_halves(Tensor tensor, Index head_size);
// Undoes that.
Tensor separate_head_halves(Tensor tensor, Index head_size);

// The rows or the columns in a new order, given the old place of each. Floats' columns become F32.
using SourceOf = std::function<Index(Index)>;
Tensor picked_rows(Tensor tensor, SourceOf source_of);
Tensor picked_columns(const Tensor& tensor, const SourceOf& source_of);

// Rows [first, first + count), as a matrix.
Tensor row_range(Tensor tensor, Index first, Index count);

// Matrices of one shape, as a tensor with a third dimension and the first one's name.
Tensor stacked(std::vector<Tensor> matrices);
// Undoes that.
std::vector<Tensor> unstacked(const Tensor& stack);

// The same values in F32.
Tensor decoded(const Tensor& tensor);
// The same, rounded to a float format.
Tensor in_floats(const Tensor& tensor, const Format& format);
// The same levels and scales in a format that they nest in.
Tensor regridded(const Tensor& tensor, const Format& format);

// Writes `count` rows, from `first` on. It is called from any thread.
using AssembleRows = std::function<void(Index first, Index count, std::byte* rows)>;

// A tensor with the name and the origin of `base`.
Tensor assembled(Tensor base, std::vector<Index> shape, const Format& format,
                 AssembleRows assemble);

// Some of the bytes of a tensor that is read as one row, from `offset` on.
Tensor piece_of(const Tensor& whole, Index offset, std::vector<Index> shape, const Format& format);

// Sets `values` to some rows, from `first` on. It is called from any thread.
using ComputeRows = std::function<void(Index first, MatrixView values)>;
// Likewise, in F32.
Tensor computed(Tensor base, std::vector<Index> shape, ComputeRows compute);

}  // namespace bitmill
