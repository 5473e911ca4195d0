#pragma once

#include <cstddef>
#include <memory>

#include "base/buffer.h"
#include "formats/format.h"

namespace bitmill {

struct IntegerProductKernels;

// A matrix as products want it, with exactly the values of its file.
class Weights {
 public:
  // `fill` takes rows in multiples of this, the last ones aside.
  static constexpr Index kRowStep = 64;

  Weights() = default;
  // Floats are used where they lie.
  Weights(const Format& format, Index rows, Index cols, std::shared_ptr<const std::byte> floats);
  // Blocks are rearranged into panels, by calls to `fill`, which may come from many threads.
  Weights(const Format& format, Index rows, Index cols);
  void fill(Index first_row, Index rows, const std::byte* blocks);

  const Format& format() const { return *format_; }
  Index rows() const { return rows_; }
  Index cols() const { return cols_; }
  const std::byte* data() const { return floats_ ? floats_.get() : panels_.data(); }
  // All that a product reads.
  std::span<const std::byte> bytes() const {
    return {data(),
            static_cast<std::size_t>(floats_ ? rows_ * format_->bytes_for(cols_) : panels_.size())};
  }
  // Those of the instruction set that laid the panels out.
  const IntegerProductKernels& integer_kernels() const { return *integer_kernels_; }

 private:
  const Format* format_ = nullptr;
  Index rows_ = 0;
  Index cols_ = 0;
  std::shared_ptr<const std::byte> floats_;
  Buffer<std::byte> panels_;
  const IntegerProductKernels* integer_kernels_ = nullptr;
};

}  // namespace bitmill
