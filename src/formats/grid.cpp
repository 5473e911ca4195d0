#include "formats/grid.h"

#include "formats/grid_kernels.h"
#include "simd/isa.h"

namespace bitmill {

void make_slab(ConstMatrixView rows, float* slab) { dispatch<SlabKernels>().make_slab(rows, slab); }

void Grid::place_groups(const Codes& codes, float* scales, float* offsets) const {
  dispatch<SlabKernels>().place_groups(format_->layout, codes, scales, offsets);
}

void Grid::pack(const Codes& codes, Index rows, std::byte* bytes) const {
  dispatch<SlabKernels>().pack(*format_, codes, rows, bytes);
}

std::unique_ptr<Grid> make_grid(const Format& format, ScaleSearch search) {
  if (format.is_trellis()) return dispatch<TrellisGridKernels>().make(format.trellis_bits);
  if (format.lattice != nullptr) return dispatch<LatticeGridKernels>().make(format);
  return dispatch<ScalarGridKernels>().make(format, search);
}

}  // namespace bitmill
