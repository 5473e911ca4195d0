#include "model/rotation_table.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"

namespace bitmill {

Rotation RotationTable::up_to(Index positions, Index head_size) {
  const Index pairs = std::ssize(frequencies_);
  const Index distance = is_adjacent_ ? 1 : pairs;
  if (positions > cosines_.rows()) {
    const Index rows = std::max(positions, 2 * cosines_.rows());
    cosines_ = Matrix(rows, head_size);
    sines_ = Matrix(rows, head_size);
    parallel_ranges(rows, 64, [&](Index first, Index count) {
      for (Index position = first; position < first + count; ++position) {
        float* cosines = cosines_[position];
        float* sines = sines_[position];
        std::fill_n(cosines, head_size, 1.0F);
        for (Index pair = 0; pair < pairs; ++pair) {
          const float angle = static_cast<float>(position) * frequencies_[pair];
          const Index low = is_adjacent_ ? 2 * pair : pair;
          cosines[low] = cosines[low + distance] = magnitude_ * std::cos(angle);
          sines[low + distance] = magnitude_ * std::sin(angle);
          sines[low] = -sines[low + distance];
        }
      }
    });
    cosines_ = device_.to_device(std::move(cosines_));
    sines_ = device_.to_device(std::move(sines_));
  }
  return {cosines_.view(), sines_.view(), distance};
}

}  // namespace bitmill
