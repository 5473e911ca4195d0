#pragma once

#include <vector>

#include "kernels/device.h"
#include "model/config.h"

namespace bitmill {

// RoPE's sines and cosines for one set of frequencies, on the active device. It grows with the
// texts.
class RotationTable {
 public:
  RotationTable(std::vector<float> frequencies, float magnitude, Positions positions)
      : frequencies_(std::move(frequencies)),
        magnitude_(magnitude),
        is_adjacent_(positions == Positions::kRotateAdjacent) {}

  Rotation up_to(Index positions, Index head_size);

 private:
  Device& device_ = active_device();
  std::vector<float> frequencies_;
  float magnitude_;
  bool is_adjacent_;
  Matrix cosines_;
  Matrix sines_;
};

}  // namespace bitmill
