#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "base/descriptor.h"
#include "base/numbers.h"

namespace bitmill {

// "a.gguf" gives "a-00002-of-00003.gguf" for index 1 of 3, and itself if it is the only part.
std::filesystem::path part_path(const std::filesystem::path& whole, Index index, Index count);

// What a file, or all in a folder, takes up. Zero if there is none.
Index bytes_on_disk(const std::filesystem::path& path);

// Fails unless the disk that holds `path`, which must exist, has room for `bytes` more.
void require_free_space(const std::filesystem::path& path, Index bytes);

// Of a file or folder, before it is renamed: a rename can reach the disk before the data does,
// which a power cut would turn into a bad file.
void flush_to_disk(const std::filesystem::path& path);

// A file or folder that appears under its final name only when it is complete. Until then it lives
// in `NAME.partial/`, which is locked against a second run and removed afterwards.
class StagedOutput {
 public:
  // What becomes of the work that an unfinished run has left.
  enum class Leftovers { kDiscard, kKeep };

  // Fails at once if `target` exists and may not be replaced.
  StagedOutput(const std::filesystem::path& target, bool replace,
               Leftovers leftovers = Leftovers::kDiscard);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  // Where to build the result.
  std::filesystem::path path() const { return folder_ / "result"; }
  // A place for a file that the work needs only while it runs.
  std::filesystem::path scratch_path() const { return folder_ / "scratch"; }

  // Says what becomes of the work if this run ends here.
  void on_leaving(Leftovers leftovers) { leftovers_ = leftovers; }
  // Removes the result and the scratch files.
  void clear() const;

  // Says that the result is the `count` files part_path(path(), i, count), which take the target's
  // name in the same way. Fails at once if one of those exists and may not be replaced.
  void split(Index count);

  // The name that the result will have; that of the first part, if there are several.
  std::filesystem::path final_path() const { return part_path(target_, 0, parts_); }

  // Returns the final path.
  std::filesystem::path commit();
  // Keeps the result as `NAME.rejected`, and returns that path likewise.
  std::filesystem::path reject();

 private:
  void check_target(const std::filesystem::path& target) const;
  std::filesystem::path move_result(const char* suffix);

  std::filesystem::path target_;
  std::filesystem::path folder_;
  bool replace_;
  Leftovers leftovers_;
  Index parts_ = 1;
  std::optional<Descriptor> lock_;
};

// A file that is written in any order and from any thread.
class OutputFile {
 public:
  enum class Existing { kDiscard, kKeep };
  explicit OutputFile(std::filesystem::path path, Existing contents = Existing::kDiscard);

  void write_at(Index offset, std::span<const std::byte> bytes) const;
  // Sets the length, filling with zeros, and fails now if the disk has no room for it.
  void reserve(Index size) const;
  // Has the disk start on what has been written, so that less is left for `flush` to wait for.
  void start_flush() const;
  // Returns once all that has been written would outlast a power cut.
  void flush() const;
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace bitmill
