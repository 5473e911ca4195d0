#include <fmt/core.h>

#include <algorithm>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/device.h"
#include "kernels/product_path.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

class CpuDevice final : public Device {
 public:
  std::string name() const override {
    return fmt::format("{} x {}", thread_count(), isa_name(active_isa()));
  }

  std::byte* allocate(Index bytes) override { return host_memory().allocate(bytes); }
  void release(std::byte* data, Index bytes) noexcept override {
    host_memory().release(data, bytes);
  }

  void copy_bytes(View<const std::byte> from, View<std::byte> to) override {
    for (Index row = 0; row < from.rows; ++row) std::copy_n(from[row], from.cols, to[row]);
  }

  Index bytes_for(const Format& format, Index rows, Index cols) const override {
    return round_up(rows, Weights::kRowStep) *
           dispatch<IntegerProductKernels>().row_bytes(format, cols);
  }

  void fill(Weights& weights, Index first_row, Index rows, const std::byte* stored) override {
    const IntegerProductKernels& kernels = weights.integer_kernels();
    const Index start = first_row * kernels.row_bytes(weights.format(), weights.cols());
    kernels.make_panels(weights.format(), stored, rows, weights.cols(), weights.room() + start);
  }

  void multiply(ConstMatrixView input, const Norm* norm,
                std::span<const Product> products) override {
    bitmill::multiply(input, norm, products);
  }

  void attend(const Attention& attention) override {
    dispatch<AttentionKernels>().attend(attention);
  }

  void normalize(const Norm& norm, ConstMatrixView input, MatrixView out) override {
    parallel_ranges(input.rows, 32, [&](Index first, Index count) {
      for (Index token = first; token < first + count; ++token) {
        dispatch<RowKernels>().normalize(norm, input[token], out[token]);
      }
    });
  }

  void rotate(const Hadamard& hadamard, ConstMatrixView input, MatrixView out) override {
    parallel_ranges(input.rows, 32, [&](Index first, Index count) {
      for (Index token = first; token < first + count; ++token) {
        hadamard.apply(input[token], out[token]);
      }
    });
  }

  void add_squares(ConstMatrixView input, double* sums) override {
    constexpr Index kTaskCols = 512;
    const RowKernels& kernels = dispatch<RowKernels>();
    parallel_ranges(input.cols, kTaskCols, [&](Index first, Index count) {
      float squares[kTaskCols] = {};
      const ConstMatrixView part = input.col_range(first, count);
      for (Index token = 0; token < part.rows; ++token)
        kernels.add_products(std::span(squares, count), part[token], part[token]);
      for (Index i = 0; i < count; ++i) sums[first + i] += squares[i];
    });
  }

  void add_products(ConstMatrixView input, MatrixView products) override {
    dispatch<DenseKernels>().gram(products, Update::kAdd, input, Precision::kBFloat16);
  }
};

}  // namespace

Device& cpu_device() {
  // Never destroyed, as host_memory() is not.
  static auto* const device = new CpuDevice;
  return *device;
}

}  // namespace bitmill
