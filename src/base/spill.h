#pragma once

#include <filesystem>
#include <span>

#include "base/matrix.h"
#include "base/output.h"

namespace bitmill {

// Keeps in a file what would otherwise make memory grow with the number of layers.
class Spill {
 public:
  // The folder is made if it is missing. A file that `lasts` may hold what an earlier run put
  // there; any other goes when this does.
  explicit Spill(std::filesystem::path path, bool lasts = false);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  // Each returns the place from which the values are got back. A matrix is rounded to BF16.
  Index put(std::span<const std::byte> bytes);
  Index put(const Matrix& matrix);

  void get(Index place, std::span<std::byte> bytes) const;
  // The matrix must have the shape that was put.
  void get(Index place, Matrix& matrix) const;

  void flush() const { file_.flush(); }

 private:
  std::filesystem::path path_;
  bool lasts_;
  OutputFile file_;
  Index size_ = 0;
};

}  // namespace bitmill
