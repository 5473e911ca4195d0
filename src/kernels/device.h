#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/attention.h"
#include "kernels/hadamard.h"
#include "kernels/product.h"

namespace bitmill {

class Accelerator;

// Where a model's matrices are kept and multiplied: all that the forward pass asks of hardware.
// Every view, norm and cache given to it must be in its own memory, except those of `copy`. Work
// may be put off until a copy needs its result. Only `fill` may be called from several threads at
// once.
class Device : public Allocator {
 public:
  virtual std::string name() const = 0;
  // Null for the processor.
  virtual Accelerator* accelerator() { return nullptr; }

  // Where weights and sums of products are kept, and multiplied.
  virtual Device& product_device() { return *this; }

  // The host's memory that is quickest to copy to, and slow to get.
  virtual Allocator& transfer_memory() { return host_memory(); }

  // Between its memory and the host's, in any direction. The two must not overlap.
  virtual void copy_bytes(View<const std::byte> from, View<std::byte> to) = 0;

  // The device's side of the members of Weights that have these names.
  virtual Index bytes_for(const Format& format, Index rows, Index cols) const = 0;
  virtual void fill(Weights& weights, Index first_row, Index rows, const std::byte* stored) = 0;

  virtual void multiply(ConstMatrixView input, const Norm* norm,
                        std::span<const Product> products) = 0;
  virtual void attend(const Attention& attention) = 0;
  virtual void normalize(const Norm& norm, ConstMatrixView input, MatrixView out) = 0;
  virtual void rotate(const Hadamard& hadamard, ConstMatrixView input, MatrixView out) = 0;

  // `factors`, one for each row, are in the host's memory.
  virtual void scale_rows(ConstMatrixView input, std::span<const float> factors,
                          MatrixView out) = 0;
  virtual void subtract(ConstMatrixView input, MatrixView from) = 0;

  // Each adds to a sum over the rows of `input`: each column's square, or the upper triangle of the
  // products of columns.
  virtual void add_squares(ConstMatrixView input, double* sums) = 0;
  virtual void add_products(ConstMatrixView input, MatrixView products) = 0;

  template <class From, class To>
  void copy(View<From> from, View<To> to) {
    static_assert(std::is_same_v<const From, const To>);
    constexpr Index kSize = sizeof(To);
    copy_bytes(
        {reinterpret_cast<const std::byte*>(from.data), from.rows, from.cols * kSize,
         from.stride * kSize},
        {reinterpret_cast<std::byte*>(to.data), to.rows, to.cols * kSize, to.stride * kSize});
  }

  template <class Values>
  auto upload(const Values& values) {
    Buffer<typename Values::value_type> buffer(std::ssize(values), *this);
    copy(View(values.data(), 1, buffer.size()), View(buffer.data(), 1, buffer.size()));
    return buffer;
  }
  template <class T>
  std::vector<T> download(const Buffer<T>& buffer) {
    std::vector<T> values(buffer.size());
    copy(View(buffer.data(), 1, buffer.size()), View(values.data(), 1, buffer.size()));
    return values;
  }

  // On the processor, these three cost nothing. The first may use `room`, which is on this device.
  ConstMatrixView place(ConstMatrixView values, Matrix& room);
  Matrix to_device(Matrix matrix);
  Matrix to_host(Matrix matrix);
};

Device& cpu_device();

// The one that new weights, caches and forward passes go to. It is the processor, unless a
// DeviceScope lives.
Device& active_device();
// Null if the processor multiplies the active device's weights.
inline Accelerator* product_accelerator() { return active_device().product_device().accelerator(); }

class DeviceScope {
 public:
  // The device must outlive all that is made in the scope.
  explicit DeviceScope(Device& device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  Device* previous_;
};

}  // namespace bitmill
