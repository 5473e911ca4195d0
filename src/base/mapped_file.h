#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace bitmill {

// A whole file, read-only, in the address space.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Takes `part` out of the resident set. It stays readable, from the page cache or the disk.
  void release(std::span<const std::byte> part) const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

// The contents of a file or pipe; an error if there are more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

}  // namespace bitmill
