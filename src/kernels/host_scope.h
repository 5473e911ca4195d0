#pragma once

#include <memory>

#include "kernels/device.h"

namespace bitmill {

// For work with steps that only the processor has, such as gradients. While one lives, activations
// are in the host's memory. An accelerator that was active keeps the weights and their products.
class HostScope {
 public:
  HostScope();

 private:
  std::unique_ptr<Device> assisted_;
  DeviceScope scope_;
};

}  // namespace bitmill
