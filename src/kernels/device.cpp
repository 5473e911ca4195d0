#include "kernels/device.h"

#include <utility>

namespace bitmill {
namespace {

Device* chosen_device = nullptr;

Matrix copy_into(Allocator& allocator, const Matrix& matrix, Device& device) {
  Matrix copy(matrix.rows(), matrix.cols(), allocator);
  device.copy(matrix.view(), copy.view());
  return copy;
}

}  // namespace

ConstMatrixView Device::place(ConstMatrixView values, Matrix& room) {
  if (accelerator() == nullptr) return values;
  room.reshape(values.rows, values.cols);
  copy(values, room.view());
  return room.view();
}

Matrix Device::to_device(Matrix matrix) {
  return accelerator() == nullptr ? std::move(matrix) : copy_into(*this, matrix, *this);
}

Matrix Device::to_host(Matrix matrix) {
  return accelerator() == nullptr ? std::move(matrix) : copy_into(host_memory(), matrix, *this);
}

Device& active_device() { return chosen_device != nullptr ? *chosen_device : cpu_device(); }

DeviceScope::DeviceScope(Device& device) : previous_(std::exchange(chosen_device, &device)) {}

DeviceScope::~DeviceScope() { chosen_device = previous_; }

}  // namespace bitmill
