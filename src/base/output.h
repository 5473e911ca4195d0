#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>

#include "base/descriptor.h"
#include "base/numbers.h"

namespace bitmill {

// A file or folder that appears under its final name only when it is complete. Until then it lives
// in `NAME.partial/`, which is locked against a second run and removed afterwards.
class StagedOutput {
 public:
  // Fails at once if `target` exists and may not be replaced.
  StagedOutput(const std::filesystem::path& target, bool replace);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  // Where to build the result.
  std::filesystem::path path() const { return folder_ / "result"; }
  // A place for a file that the work needs only while it runs.
  std::filesystem::path scratch_path() const { return folder_ / "scratch"; }

  void commit();
  // Keeps the result as `NAME.rejected`, and returns that path.
  std::filesystem::path reject();

 private:
  void check_target() const;
  void move_result_to(const std::filesystem::path& target);
  void clear() const;

  std::filesystem::path target_;
  std::filesystem::path folder_;
  bool replace_;
  std::optional<Descriptor> lock_;
};

// A new file, written in any order and from any thread.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write_at(Index offset, std::span<const std::byte> bytes) const;
  // Sets the length, filling with zeros, and fails now if the disk has no room for it.
  void reserve(Index size) const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace bitmill
