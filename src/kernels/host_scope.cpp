#include "kernels/host_scope.h"

#include <array>

#include "kernels/accelerator.h"
#include "kernels/cpu_device.h"

namespace bitmill {
namespace {

class AssistedDevice final : public CpuDevice {
 public:
  explicit AssistedDevice(Accelerator& helper) : helper_(helper) {
    for (Matrix& out : outs_) out = Matrix(helper);
  }

  Device& product_device() override { return helper_; }

  std::byte* allocate(Index bytes) override { return memory_for(bytes).allocate(bytes); }
  void release(std::byte* data, Index bytes) noexcept override {
    memory_for(bytes).release(data, bytes);
  }

  void multiply(ConstMatrixView input, const Norm* norm,
                std::span<const Product> products) override {
    if (norm != nullptr) {
      normalized_.reshape(input.rows, input.cols);
      normalize(*norm, input, normalized_.view());
      input = normalized_.view();
    }
    std::array<Product, kMostProducts> placed;
    std::array<Buffer<float>, kMostProducts> biases;
    for (std::size_t i = 0; i < products.size(); ++i) {
      const Product& product = placed[i] = products[i];
      if (product.bias != nullptr) {
        biases[i] = helper_.upload(std::span(product.bias, product.out.cols));
        placed[i].bias = biases[i].data();
      }
      if (shares_out(products, i)) {
        placed[i].out = placed[i - 1].out;
        continue;
      }
      outs_[i].reshape(product.out.rows, product.out.cols);
      if (product.finish == Finish::kAdd || product.finish == Finish::kGate) {
        helper_.copy(product.out, outs_[i].view());
      }
      placed[i].out = outs_[i].view();
    }
    helper_.multiply(helper_.place(input, input_), nullptr,
                     std::span(placed).first(products.size()));
    for (std::size_t i = 0; i < products.size(); ++i) {
      if (!shares_out(products, i)) helper_.copy(placed[i].out, products[i].out);
    }
  }

 private:
  static bool shares_out(std::span<const Product> products, std::size_t i) {
    return i > 0 && products[i].out.data == products[i - 1].out.data;
  }

  // Norms and caches, which are small and short-lived, never go to the accelerator.
  Allocator& memory_for(Index bytes) const {
    return bytes < Index{4} << 20 ? host_memory() : helper_.transfer_memory();
  }

  Accelerator& helper_;
  Matrix normalized_{helper_.transfer_memory()};
  Matrix input_{helper_};
  std::array<Matrix, kMostProducts> outs_;
};

std::unique_ptr<Device> assisted_by(Accelerator* helper) {
  return helper == nullptr ? nullptr : std::make_unique<AssistedDevice>(*helper);
}

}  // namespace

HostScope::HostScope()
    : assisted_(assisted_by(active_device().accelerator())),
      scope_(assisted_ ? *assisted_ : active_device()) {}

}  // namespace bitmill
