#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "base/output.h"

namespace bitmill {

// Keeps in a file what would otherwise make memory grow with the number of layers. The file goes
// when this does.
class Spill {
 public:
  // The folder is made if it is missing.
  explicit Spill(std::filesystem::path path);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  // Each returns the place from which the same values are got back.
  Index put(std::span<const std::byte> bytes);
  Index put(const Matrix& matrix) { return put(std::as_bytes(all_of(matrix.view()))); }

  void get(Index place, std::span<std::byte> bytes) const;
  // The matrix must have the shape that was put.
  void get(Index place, Matrix& matrix) const {
    get(place, std::as_writable_bytes(all_of(matrix.view())));
  }

 private:
  template <class T>
  static std::span<T> all_of(View<T> view) {
    return {view.data, static_cast<std::size_t>(view.rows * view.stride)};
  }

  std::filesystem::path path_;
  OutputFile file_;
  Index size_ = 0;
};

}  // namespace bitmill
