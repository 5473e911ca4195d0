#pragma once

#include <deque>
#include <filesystem>
#include <span>
#include <vector>

#include "base/output.h"
#include "containers/gguf.h"
#include "methods/rounding.h"
#include "pipeline/plan.h"

namespace bitmill {

// The files that one run writes from one source. Each tensor is read once for all of them.
class TargetFiles {
 public:
  struct File {
    File(Plan plan, const std::filesystem::path& path, bool replace, Index split_size);

    Plan plan;
    StagedOutput output;
    GgufWriter writer;
  };

  // The source must outlive this.
  explicit TargetFiles(const Checkpoint& source)
      : source_(source), written_(source.tensors.size()) {}

  // Lays the file out at once, so that a name in use or a full disk stops the run early.
  void add(Plan plan, const std::filesystem::path& path, bool replace, Index split_size);
  std::deque<File>& files() { return files_; }

  bool is_written(std::size_t tensor) const { return written_[tensor]; }
  // Whether some file wants this tensor in a block format that it is not in already.
  bool needs_rounding(std::size_t tensor) const;

  // Writes a tensor to every file. It may be several matrices, one for each expert; `roundings`
  // has a method for each of them, or one for all.
  void write(std::size_t tensor, std::span<const Rounding* const> roundings);

 private:
  bool needs_rounding(std::size_t tensor, const File& file) const;

  const Checkpoint& source_;
  std::deque<File> files_;
  std::vector<bool> written_;
};

}  // namespace bitmill
