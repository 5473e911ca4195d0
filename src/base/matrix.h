#pragma once

#include <concepts>
#include <span>

#include "base/buffer.h"
#include "base/numbers.h"

namespace bitmill {

// Rows of values that someone else owns, `stride` values apart.
template <class T>
struct View {
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;

  View() = default;
  View(T* data, Index rows, Index cols, Index stride)
      : data(data), rows(rows), cols(cols), stride(stride) {}
  View(T* data, Index rows, Index cols) : View(data, rows, cols, cols) {}
  template <class Mutable>
    requires std::same_as<const Mutable, T>
  View(const View<Mutable>& other) : View(other.data, other.rows, other.cols, other.stride) {}

  T* operator[](Index row) const { return data + row * stride; }
  std::span<T> row(Index row) const { return {(*this)[row], static_cast<std::size_t>(cols)}; }
  View row_range(Index first, Index count) const { return {(*this)[first], count, cols, stride}; }
  View col_range(Index first, Index count) const { return {data + first, rows, count, stride}; }
};

using MatrixView = View<float>;
using ConstMatrixView = View<const float>;

// Floats, zero at first. Each row is aligned and has room for whole vectors.
class Matrix {
 public:
  Matrix() = default;
  explicit Matrix(Allocator& allocator) : values_(0, allocator) {}
  Matrix(Index rows, Index cols, Allocator& allocator = host_memory()) : Matrix(allocator) {
    reshape(rows, cols);
  }

  // Keeps the memory if it is large enough; the values are then whatever it held.
  void reshape(Index rows, Index cols) {
    // Rows a power of two apart would all compete for one cache set.
    const Index stride = round_up(cols, 16) + (cols % 256 == 0 ? 16 : 0);
    view_ = {values_.at_least(rows * stride), rows, cols, stride};
  }

  Index rows() const { return view_.rows; }
  Index cols() const { return view_.cols; }
  float* operator[](Index row) { return view_[row]; }
  const float* operator[](Index row) const { return view_[row]; }
  MatrixView view() { return view_; }
  ConstMatrixView view() const { return view_; }

 private:
  Buffer<float> values_;
  MatrixView view_;
};

}  // namespace bitmill
