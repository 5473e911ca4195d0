#pragma once

#include "base/numbers.h"

namespace bitmill {

// While one lives, tensors that would take up much of `bytes` are worked on a few rows at a time.
// That is slower, and gives the same results. Zero lifts the cap.
class MemoryCap {
 public:
  explicit MemoryCap(Index bytes);
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap();

  // How many of some rows may be held together. If not all, it is a multiple of `step`.
  static Index rows_at_once(Index rows, Index row_bytes, Index step);

 private:
  Index previous_;
};

}  // namespace bitmill
