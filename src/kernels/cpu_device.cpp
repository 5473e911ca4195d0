#include "kernels/cpu_device.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/product_path.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

template <class Step>
void each_row(Index rows, const Step& step) {
  parallel_ranges(rows, 32, [&](Index first, Index count) {
    for (Index row = first; row < first + count; ++row) step(row);
  });
}

}  // namespace

std::string CpuDevice::name() const {
  return fmt::format("{} x {}", thread_count(), isa_name(active_isa()));
}

std::byte* CpuDevice::allocate(Index bytes) { return host_memory().allocate(bytes); }

void CpuDevice::release(std::byte* data, Index bytes) noexcept {
  host_memory().release(data, bytes);
}

void CpuDevice::copy_bytes(View<const std::byte> from, View<std::byte> to) {
  each_row(from.rows, [&](Index row) { std::copy_n(from[row], from.cols, to[row]); });
}

Index CpuDevice::bytes_for(const Format& format, Index rows, Index cols) const {
  return round_up(rows, Weights::kRowStep) *
         dispatch<IntegerProductKernels>().row_bytes(format, cols);
}

void CpuDevice::fill(Weights& weights, Index first_row, Index rows, const std::byte* stored) {
  const IntegerProductKernels& kernels = weights.integer_kernels();
  const Index start = first_row * kernels.row_bytes(weights.format(), weights.cols());
  kernels.make_panels(weights.format(), stored, rows, weights.cols(), weights.room() + start);
}

void CpuDevice::multiply(ConstMatrixView input, const Norm* norm,
                         std::span<const Product> products) {
  bitmill::multiply(input, norm, products);
}

void CpuDevice::attend(const Attention& attention) {
  dispatch<AttentionKernels>().attend(attention);
}

void CpuDevice::normalize(const Norm& norm, ConstMatrixView input, MatrixView out) {
  each_row(input.rows,
           [&](Index row) { dispatch<RowKernels>().normalize(norm, input[row], out[row]); });
}

void CpuDevice::rotate(const Hadamard& hadamard, ConstMatrixView input, MatrixView out) {
  each_row(input.rows, [&](Index row) { hadamard.apply(input[row], out[row]); });
}

void CpuDevice::scale_rows(ConstMatrixView input, std::span<const float> factors, MatrixView out) {
  each_row(input.rows, [&](Index row) {
    dispatch<RowKernels>().scale(out.row(row), input[row], factors[row]);
  });
}

void CpuDevice::subtract(ConstMatrixView input, MatrixView from) {
  each_row(input.rows, [&](Index row) {
    dispatch<RowKernels>().combine(from.row(row), from[row], 1, input[row], -1);
  });
}

void CpuDevice::add_squares(ConstMatrixView input, double* sums) {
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

void CpuDevice::add_products(ConstMatrixView input, MatrixView products) {
  dispatch<DenseKernels>().gram(products, Update::kAdd, input, Precision::kBFloat16);
}

Device& cpu_device() {
  // Never destroyed, as host_memory() is not.
  static auto* const device = new CpuDevice;
  return *device;
}

}  // namespace bitmill
