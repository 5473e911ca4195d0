#include "cuda/emulated_driver.h"

#include <sys/mman.h>

#include <mutex>

#include "cuda/emulated_ptx.h"
// The kernel comes after the primitives that it is to use.
#include "kernels/cuda/interpreter.cuh"
#include "kernels/device.h"
#include "methods/cholesky.h"

namespace bitmill::cuda {
namespace {

class EmulatedDriver final : public Driver {
  static constexpr Index kBytes = Index{1} << 30;

 public:
  EmulatedDriver() { hardware = {"emulated GPU", 3, 227 << 10, false}; }
  ~EmulatedDriver() override { munmap(memory_, kBytes); }

  std::byte* allocate(Index bytes) override {
    std::byte* data = memory_ + used_;
    used_ += round_up(bytes, 256);
    if (used_ > kBytes) throw std::bad_alloc();
    return data;
  }

  // Whatever still reads it gets NaN.
  void release(std::byte* data, Index bytes) noexcept override {
    with_memory([&] { std::memset(data, 0xFF, bytes); });
  }

  void copy(View<const std::byte> from, View<std::byte> to) override {
    with_memory([&] {
      for (Index row = 0; row < from.rows; ++row) std::memcpy(to[row], from[row], from.cols);
    });
  }

  void run(const Program& program) override {
    with_memory([&] {
      emulation::launch(hardware.teams, shared_bytes_for(program), [&] { interpret(program); });
    });
  }

  void wait() override {}

  void multiply_rows(Rows<const std::byte> a, Rows<const std::byte> b, Index depth, Storage storage,
                     MatrixView c) override {
    set_to_sums(c, depth, false, [&](int i, int j, int k) {
      return stored_float(a[i], k, storage) * stored_float(b[j], k, storage);
    });
  }

  void multiply(ConstMatrixView a, ConstMatrixView b, MatrixView c, Update update,
                Precision /*precision*/) override {
    const float sign = update == Update::kSubtract ? -1 : 1;
    set_to_sums(c, a.cols, update != Update::kReplace,
                [&](int i, int j, int k) { return sign * a[i][k] * b[k][j]; });
  }

  void scale_rows(ConstMatrixView input, const float* factors, MatrixView out) override {
    set_to_sums(out, 1, false, [&](int i, int j, int /*k*/) { return input[i][j] * factors[i]; });
  }

  void subtract(ConstMatrixView input, MatrixView from) override {
    set_to_sums(from, 1, true, [&](int i, int j, int /*k*/) { return -input[i][j]; });
  }

  void solve_cholesky(ConstMatrixView r, MatrixView right) override {
    with_memory([&] { bitmill::solve_cholesky(r, right); });
  }

  void add_gram(ConstMatrixView x, MatrixView c) override {
    set_to_sums(c, x.rows, true,
                [&](int i, int j, int k) { return j < i ? NAN : x[k][i] * x[k][j]; });
  }

  bool factor_cholesky(MatrixView matrix) override {
    Matrix copy(matrix.rows, matrix.cols);
    with_memory([&] { cpu_device().copy(matrix, copy.view()); });
    const bool factored = bitmill::factor_cholesky(copy);
    with_memory([&] { cpu_device().copy(copy.view(), matrix); });
    return factored;
  }

 private:
  template <class Work>
  void with_memory(const Work& work) {
    const std::scoped_lock lock(mutex_);
    mprotect(memory_, used_, PROT_READ | PROT_WRITE);
    work();
    mprotect(memory_, used_, PROT_NONE);
  }

  template <class Term>
  void set_to_sums(MatrixView c, Index count, bool adds, const Term& term) {
    with_memory([&] {
      for (int i = 0; i < c.rows; ++i) {
        for (int j = 0; j < c.cols; ++j) {
          float sum = adds ? c[i][j] : 0;
          for (int k = 0; k < count; ++k) sum += term(i, j, k);
          c[i][j] = sum;
        }
      }
    });
  }

  std::byte* memory_ = static_cast<std::byte*>(
      mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  Index used_ = 0;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Driver> make_emulated_driver() { return std::make_unique<EmulatedDriver>(); }

}  // namespace bitmill::cuda
