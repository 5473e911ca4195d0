#include "kernels/hadamard.h"

#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {

void Hadamard::apply(const float* in, float* out) const {
  dispatch<RowKernels>().multiply({out, signs.size()}, in, signs.data());
  dispatch<HadamardKernels>().mix({out, signs.size()}, block);
}

void Hadamard::undo(float* values) const {
  dispatch<HadamardKernels>().mix({values, signs.size()}, block);
  dispatch<RowKernels>().multiply({values, signs.size()}, values, signs.data());
}

}  // namespace bitmill
