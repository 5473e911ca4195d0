#include "base/spill.h"

#include <fstream>

namespace bitmill {
namespace {

const std::filesystem::path& with_folder(const std::filesystem::path& path) {
  std::error_code reported_when_the_file_is_opened;
  std::filesystem::create_directories(path.parent_path(), reported_when_the_file_is_opened);
  return path;
}

}  // namespace

Spill::Spill(std::filesystem::path path) : path_(std::move(path)), file_(with_folder(path_)) {}

Spill::~Spill() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

Index Spill::put(std::span<const std::byte> bytes) {
  file_.write_at(size_, bytes);
  return std::exchange(size_, size_ + std::ssize(bytes));
}

void Spill::get(Index place, std::span<std::byte> bytes) const {
  std::ifstream file(path_, std::ios::binary);
  if (!file.seekg(place).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    fail_with_errno(path_, "read");
  }
}

}  // namespace bitmill
