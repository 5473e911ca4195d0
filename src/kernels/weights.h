#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "base/buffer.h"
#include "formats/format.h"
#include "formats/input_rounding.h"

namespace bitmill {

class Device;
struct IntegerProductKernels;

// What the processor does to each row of an input, after its norm, for one matrix's sake.
struct InputSteps {
  InputRounding rounding{};
  // The input's column for each of the matrix's; null if they are in the same order.
  std::shared_ptr<const std::vector<Index>> order{};

  bool present() const { return rounding.present() || order != nullptr; }
  bool operator==(const InputSteps&) const = default;
};

// A matrix as a device's products want it.
class Weights {
 public:
  // `fill` takes rows in multiples of this, the last ones aside.
  static constexpr Index kRowStep = 64;

  Weights() = default;
  // The processor uses floats where they lie.
  Weights(const Format& format, Index rows, Index cols, std::shared_ptr<const std::byte> floats);
  // All else is rearranged for the active device, by calls to `fill` from any threads.
  Weights(const Format& format, Index rows, Index cols);
  void fill(Index first_row, Index rows, const std::byte* stored);

  // A matrix that is too large to hold. Each product on the processor loads it again, in pages.
  struct Paging {
    Index rows = 0;
    std::function<Weights(Index first, Index count)> load;
  };
  Weights(const Format& format, Index rows, Index cols, Paging paging)
      : format_(&format), rows_(rows), cols_(cols), paging_(std::move(paging)) {}
  const Paging* paging() const { return paging_.load ? &paging_ : nullptr; }

  InputSteps input_steps;

  const Format& format() const { return *format_; }
  Index rows() const { return rows_; }
  Index cols() const { return cols_; }
  const std::byte* data() const { return floats_ ? floats_.get() : arranged_.data(); }
  // For the device to fill.
  std::byte* room() { return arranged_.data(); }
  // All that a product reads.
  std::span<const std::byte> bytes() const {
    return {data(), static_cast<std::size_t>(floats_ ? rows_ * format_->bytes_for(cols_)
                                                     : arranged_.size())};
  }
  // Those of the instruction set that laid the processor's panels out.
  const IntegerProductKernels& integer_kernels() const { return *integer_kernels_; }

 private:
  const Format* format_ = nullptr;
  Index rows_ = 0;
  Index cols_ = 0;
  std::shared_ptr<const std::byte> floats_;
  Device* device_ = nullptr;
  Buffer<std::byte> arranged_;
  const IntegerProductKernels* integer_kernels_ = nullptr;
  Paging paging_;
};

}  // namespace bitmill
