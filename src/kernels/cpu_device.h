#pragma once

#include "kernels/device.h"

namespace bitmill {

class CpuDevice : public Device {
 public:
  std::string name() const override;
  std::byte* allocate(Index bytes) override;
  void release(std::byte* data, Index bytes) noexcept override;
  void copy_bytes(View<const std::byte> from, View<std::byte> to) override;
  Index bytes_for(const Format& format, Index rows, Index cols) const override;
  void fill(Weights& weights, Index first_row, Index rows, const std::byte* stored) override;
  void multiply(ConstMatrixView input, const Norm* norm,
                std::span<const Product> products) override;
  void attend(const Attention& attention) override;
  void normalize(const Norm& norm, ConstMatrixView input, MatrixView out) override;
  void rotate(const Hadamard& hadamard, ConstMatrixView input, MatrixView out) override;
  void scale_rows(ConstMatrixView input, std::span<const float> factors, MatrixView out) override;
  void subtract(ConstMatrixView input, MatrixView from) override;
  void add_squares(ConstMatrixView input, double* sums) override;
  void add_products(ConstMatrixView input, MatrixView products) override;
};

}  // namespace bitmill
