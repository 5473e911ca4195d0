#include "base/memory_cap.h"

#include <algorithm>
#include <atomic>

namespace bitmill {
namespace {

std::atomic<Index> current_cap = 0;

}  // namespace

MemoryCap::MemoryCap(Index bytes) : previous_(current_cap.exchange(bytes)) {}

MemoryCap::~MemoryCap() { current_cap = previous_; }

Index MemoryCap::rows_at_once(Index rows, Index row_bytes, Index step) {
  // A layer has up to seven matrices, and statistics and activations need room beside them.
  constexpr Index kShare = 12;
  const Index room = current_cap / kShare;
  if (room == 0 || rows * row_bytes <= room) return rows;
  return std::min(rows, round_up(room / 4 / row_bytes + 1, step));
}

}  // namespace bitmill
