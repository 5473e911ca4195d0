#include "base/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace bitmill {
namespace {

namespace fs = std::filesystem;

// A group is bound by its own limits and by those of the groups above it. The first version of
// control groups has a tree for each `controller`, and the second has one for all.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, names, path; std::getline(lines, id, ':') &&
                                    std::getline(lines, names, ':') && std::getline(lines, path);) {
    if (!names.empty() && !("," + names + ",").contains("," + controller + ",")) continue;
    const fs::path tree = root / "sys/fs/cgroup" / (names.empty() ? "" : controller);
    for (fs::path group = fs::path(path).relative_path(); !group.empty();
         group = group.parent_path())
      folders.push_back(tree / group);
    folders.push_back(tree);
  }
  return folders;
}

int allowed_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

}  // namespace

Index machine_memory(const fs::path& root) {
  Index bytes = Index{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : control_groups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (Index limit = 0; std::ifstream(group / file) >> limit && limit > 0)
        bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int machine_processors(const fs::path& root) {
  Index count = allowed_processors();
  for (const fs::path& group : control_groups(root, "cpu")) {
    Index quota = 0;
    Index period = 0;
    std::ifstream(group / "cpu.max") >> quota >> period;
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) count = std::min(count, ceil_div(quota, period));
  }
  return static_cast<int>(count);
}

}  // namespace bitmill
