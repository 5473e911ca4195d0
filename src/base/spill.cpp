#include "base/spill.h"

#include <fstream>
#include <utility>
#include <vector>

#include "base/half.h"
#include "base/parallel.h"

namespace bitmill {
namespace {

constexpr Index kRowsAtOnce = 256;

const std::filesystem::path& with_folder(const std::filesystem::path& path) {
  std::error_code reported_when_the_file_is_opened;
  std::filesystem::create_directories(path.parent_path(), reported_when_the_file_is_opened);
  return path;
}

}  // namespace

Spill::Spill(std::filesystem::path path, bool lasts)
    : path_(std::move(path)),
      lasts_(lasts),
      file_(with_folder(path_), OutputFile::Existing::kKeep) {}

Spill::~Spill() {
  std::error_code ignored;
  if (!lasts_) std::filesystem::remove(path_, ignored);
}

Index Spill::put(std::span<const std::byte> bytes) {
  file_.write_at(size_, bytes);
  return std::exchange(size_, size_ + std::ssize(bytes));
}

Index Spill::put(const Matrix& matrix) {
  const Index row_bytes = matrix.cols() * Index{sizeof(BFloat16)};
  parallel_ranges(matrix.rows(), kRowsAtOnce, [&](Index first, Index count) {
    std::vector<BFloat16> values(count * matrix.cols());
    for (Index row = 0; row < count; ++row) {
      std::ranges::transform(matrix.view().row(first + row), &values[row * matrix.cols()],
                             [](float value) { return BFloat16::from(value); });
    }
    file_.write_at(size_ + first * row_bytes, std::as_bytes(std::span(values)));
  });
  return std::exchange(size_, size_ + matrix.rows() * row_bytes);
}

void Spill::get(Index place, Matrix& matrix) const {
  const Index row_bytes = matrix.cols() * Index{sizeof(BFloat16)};
  parallel_ranges(matrix.rows(), kRowsAtOnce, [&](Index first, Index count) {
    std::vector<BFloat16> values(count * matrix.cols());
    get(place + first * row_bytes, std::as_writable_bytes(std::span(values)));
    for (Index row = 0; row < count; ++row) {
      std::transform(&values[row * matrix.cols()], &values[row * matrix.cols()] + matrix.cols(),
                     matrix[first + row], [](BFloat16 value) { return value.value(); });
    }
  });
}

void Spill::get(Index place, std::span<std::byte> bytes) const {
  std::ifstream file(path_, std::ios::binary);
  if (!file.seekg(place).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    fail_with_errno(path_, "read");
  }
}

}  // namespace bitmill
