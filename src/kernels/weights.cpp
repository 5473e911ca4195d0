#include "kernels/weights.h"

#include <cassert>

#include "kernels/product_path.h"
#include "simd/isa.h"

namespace bitmill {

Weights::Weights(const Format& format, Index rows, Index cols,
                 std::shared_ptr<const std::byte> floats)
    : format_(&format), rows_(rows), cols_(cols), floats_(std::move(floats)) {
  assert(format.is_float());
}

Weights::Weights(const Format& format, Index rows, Index cols)
    : format_(&format),
      rows_(rows),
      cols_(cols),
      integer_kernels_(&dispatch<IntegerProductKernels>()) {
  assert(!format.is_float() && format.fits(cols));
  panels_ = Buffer<std::byte>(round_up(rows, kRowStep) * integer_kernels_->row_bytes(format, cols));
}

void Weights::fill(Index first_row, Index rows, const std::byte* blocks) {
  assert(first_row % kRowStep == 0 && first_row + rows <= rows_);
  std::byte* panels = panels_.data() + first_row * integer_kernels_->row_bytes(*format_, cols_);
  integer_kernels_->make_panels(*format_, blocks, rows, cols_, panels);
}

}  // namespace bitmill
