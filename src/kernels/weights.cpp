#include "kernels/weights.h"

#include <cassert>

#include "kernels/device.h"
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
      device_(&active_device().product_device()),
      arranged_(device_->bytes_for(format, rows, cols), *device_),
      integer_kernels_(&dispatch<IntegerProductKernels>()) {
  assert(format.fits(cols));
}

void Weights::fill(Index first_row, Index rows, const std::byte* stored) {
  assert(first_row % kRowStep == 0 && first_row + rows <= rows_);
  device_->fill(*this, first_row, rows, stored);
}

}  // namespace bitmill
