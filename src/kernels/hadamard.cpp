#include "kernels/hadamard.h"

#include <numbers>

#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {

void Hadamard::apply(const float* in, float* out) const {
  dispatch<RowKernels>().multiply({out, signs.size()}, in, signs.data());
  dispatch<HadamardKernels>().mix({out, signs.size()}, block);
}

void mix_both_ways(MatrixView matrix, Index block) {
  constexpr float kShare = 1 / std::numbers::sqrt2_v<float>;
  const RowKernels& kernels = dispatch<RowKernels>();
  for (Index row = 0; row < matrix.rows; ++row)
    dispatch<HadamardKernels>().mix(matrix.row(row), block);
  for (Index distance = 1; distance < block; distance *= 2) {
    for (Index low = 0; low < matrix.rows; ++low) {
      if ((low & distance) != 0) continue;
      const Index high = low + distance;
      kernels.combine(matrix.row(low), matrix[low], kShare, matrix[high], kShare);
      kernels.combine(matrix.row(high), matrix[low], 1, matrix[high], -2 * kShare);
    }
  }
}

void Hadamard::undo(float* values) const {
  dispatch<HadamardKernels>().mix({values, signs.size()}, block);
  dispatch<RowKernels>().multiply({values, signs.size()}, values, signs.data());
}

}  // namespace bitmill
