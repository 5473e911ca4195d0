#include "base/memory_cap.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <string>

namespace bitmill {
namespace {

std::atomic<Index> current_cap = 0;

// A group is bound by its own limit and by those of the groups above it.
Index least_limit(Index least, const std::filesystem::path& root, std::filesystem::path group,
                  const char* file) {
  for (;; group = group.parent_path()) {
    Index limit = 0;
    if (std::ifstream(root / group.relative_path() / file) >> limit && limit > 0) {
      least = std::min(least, limit);
    }
    if (!group.has_relative_path()) return least;
  }
}

}  // namespace

Index machine_memory() {
  Index bytes = Index{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::")) {
      bytes = least_limit(bytes, "/sys/fs/cgroup", group, "memory.max");
    } else if (line.contains(":memory:")) {
      bytes = least_limit(bytes, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
  }
  return bytes;
}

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
