#include "base/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/descriptor.h"
#include "base/numbers.h"

namespace bitmill {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const Descriptor file(path_, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (fstat(file.number(), &status) != 0) fail_with_errno(path_, "read");
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path_.string());
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (data == MAP_FAILED) fail_with_errno(path_, "map");
  bytes_ = {static_cast<const std::byte*>(data), static_cast<std::size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  // A fault maps its neighbours too, as far as a huge page reaches, even those released before.
  constexpr Index kStep = 2 << 20;
  const Index offset = part.data() - bytes_.data();
  const Index first = offset / kStep * kStep;
  const Index last =
      std::min<Index>(round_up(offset + std::ssize(part), kStep), std::ssize(bytes_));
  madvise(const_cast<std::byte*>(bytes_.data()) + first, last - first, MADV_DONTNEED);
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const Descriptor file(path, O_RDONLY);
  std::string contents;
  std::array<char, 1 << 16> piece{};
  while (const ssize_t count = read(file.number(), piece.data(), piece.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno(path, "read");
    contents.append(piece.data(), count);
    if (contents.size() > limit)
      fail("{}: larger than the limit of {} bytes", path.string(), limit);
  }
  return contents;
}

}  // namespace bitmill
