#include "kernels/cuda/driver.h"

#include "base/error.h"

#ifndef BITMILL_CUDA

std::unique_ptr<bitmill::cuda::Driver> bitmill::cuda::open_driver() {
  fail("this bitmill was built without CUDA; `make cuda` builds one with it");
}

#else

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>
#include <dlfcn.h>

#include <optional>

#include "base/progress.h"

namespace bitmill::cuda {

const void* interpreter_kernel();

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA: {}", cudaGetErrorString(status));
}

// cuBLAS and cuSOLVER are opened at first use. They take long to load, generating with a quantized
// model needs neither, and the program must start where they are absent.
class Library {
 public:
  Library(std::string_view name, int version)
      : file_(fmt::format("lib{}.so.{}", name, version)),
        handle_(dlopen(file_.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) fail("this job needs the CUDA toolkit's {}", dlerror());
  }

  template <class Function, class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) fail("{}: has no {}", file_, name);
    if (const int status = function(arguments...); status != 0) {
      fail("{}: {} failed with status {}", file_, name, status);
    }
  }

 private:
  std::string file_;
  void* handle_;
};

#define BITMILL_CALL(library, function, ...) \
  (library).call<decltype(function)>(#function, __VA_ARGS__)

// The libraries store by columns, so to them each of our matrices is transposed.
class Blas {
 public:
  explicit Blas(cudaStream_t stream) {
    BITMILL_CALL(library_, cublasCreate_v2, &handle_);
    BITMILL_CALL(library_, cublasSetStream_v2, handle_, stream);
  }

  // Strides are in values.
  void multiply(const void* a, Index a_stride, const void* b, Index b_stride, bool transposes_b,
                Index depth, cudaDataType type, MatrixView c, Update update = Update::kReplace,
                Precision precision = Precision::kFloat) const {
    use(precision);
    BITMILL_CALL(library_, cublasGemmEx_64, handle_, transposes_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                 CUBLAS_OP_N, c.cols, c.rows, depth,
                 update == Update::kSubtract ? &kMinusOne : &kOne, b, type, b_stride, a, type,
                 a_stride, update == Update::kReplace ? &kZero : &kOne, c.data, CUDA_R_32F,
                 c.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

  void add_gram(ConstMatrixView x, MatrixView c) const {
    use(Precision::kBFloat16);
    BITMILL_CALL(library_, cublasSsyrk_v2, handle_, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, x.cols,
                 x.rows, &kOne, x.data, x.stride, &kOne, c.data, c.stride);
  }

  void solve_cholesky(ConstMatrixView r, MatrixView right) const {
    use(Precision::kFloat);
    for (const cublasOperation_t operation : {CUBLAS_OP_T, CUBLAS_OP_N}) {
      BITMILL_CALL(library_, cublasStrsm_v2, handle_, CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_LOWER,
                   operation, CUBLAS_DIAG_NON_UNIT, right.cols, right.rows, &kOne, r.data, r.stride,
                   right.data, right.stride);
    }
  }

  void scale_rows(ConstMatrixView input, const float* factors, MatrixView out) const {
    BITMILL_CALL(library_, cublasSdgmm, handle_, CUBLAS_SIDE_RIGHT, input.cols, input.rows,
                 input.data, input.stride, factors, 1, out.data, out.stride);
  }

  void subtract(ConstMatrixView input, MatrixView from) const {
    BITMILL_CALL(library_, cublasSgeam, handle_, CUBLAS_OP_N, CUBLAS_OP_N, from.cols, from.rows,
                 &kOne, from.data, from.stride, &kMinusOne, input.data, input.stride, from.data,
                 from.stride);
  }

 private:
  // TF32 is finer than the BF16 that it stands in for.
  void use(Precision precision) const {
    BITMILL_CALL(library_, cublasSetMathMode, handle_,
                 precision == Precision::kFloat ? CUBLAS_DEFAULT_MATH : CUBLAS_TF32_TENSOR_OP_MATH);
  }

  static constexpr float kOne = 1;
  static constexpr float kMinusOne = -1;
  static constexpr float kZero = 0;

  Library library_{"cublas", CUBLAS_VER_MAJOR};
  cublasHandle_t handle_ = nullptr;
};

class Solver {
 public:
  explicit Solver(cudaStream_t stream) {
    BITMILL_CALL(library_, cusolverDnCreate, &handle_);
    BITMILL_CALL(library_, cusolverDnSetStream, handle_, stream);
  }

  bool factor_cholesky(MatrixView matrix, Driver& driver) const {
    int size = 0;
    BITMILL_CALL(library_, cusolverDnSpotrf_bufferSize, handle_, CUBLAS_FILL_MODE_LOWER,
                 matrix.rows, matrix.data, matrix.stride, &size);
    Buffer<float> work(size, driver);
    Buffer<std::byte> status(sizeof(int), driver);
    BITMILL_CALL(library_, cusolverDnSpotrf, handle_, CUBLAS_FILL_MODE_LOWER, matrix.rows,
                 matrix.data, matrix.stride, work.data(), size,
                 reinterpret_cast<int*>(status.data()));
    std::byte failed_row[sizeof(int)];
    driver.copy({status.data(), 1, sizeof(int)}, {failed_row, 1, sizeof(int)});
    return read_as<int>(failed_row) == 0;
  }

 private:
  Library library_{"cusolver", CUSOLVER_VER_MAJOR};
  cusolverDnHandle_t handle_ = nullptr;
};

class PinnedMemory final : public Allocator {
 public:
  std::byte* allocate(Index bytes) override {
    void* data = nullptr;
    check(cudaMallocHost(&data, bytes));
    return static_cast<std::byte*>(std::memset(data, 0, bytes));
  }
  void release(std::byte* data, Index /*bytes*/) noexcept override { cudaFreeHost(data); }
};

bool is_pinned(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data));
  return attributes.type == cudaMemoryTypeHost;
}

class GpuDriver final : public Driver {
 public:
  GpuDriver() {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
      fail("found no NVIDIA GPU with a driver for CUDA {} ({})", CUDART_VERSION / 1000,
           cudaGetErrorString(status));
    }
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    if (properties.major < 8) fail("the {} is older than Ampere", properties.name);
    if (properties.major != 9) {
      notice("bitmill has been tested on Hopper GPUs only; scripts/gpu.sh check tests this one.");
    }
    cudaFuncAttributes kernel{};
    check(cudaFuncGetAttributes(&kernel, interpreter_kernel()));
    hardware = {properties.name, properties.multiProcessorCount,
                static_cast<int>(properties.sharedMemPerBlockOptin), kernel.ptxVersion == 90};
    check(cudaFuncSetAttribute(interpreter_kernel(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               hardware.shared_bytes));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    // Otherwise freed memory goes back to the system at every wait, and each layer asks for it
    // anew.
    cudaMemPool_t pool = nullptr;
    std::uint64_t kept_bytes = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  }

  ~GpuDriver() override { cudaStreamSynchronize(stream_); }

  std::byte* allocate(Index bytes) override {
    void* data = nullptr;
    const cudaError_t status = cudaMallocAsync(&data, bytes, stream_);
    if (status == cudaErrorMemoryAllocation) {
      fail("the {} is out of memory, with {} more bytes needed", hardware.name, bytes);
    }
    check(status);
    check(cudaMemsetAsync(data, 0, bytes, stream_));
    return static_cast<std::byte*>(data);
  }

  void release(std::byte* data, Index /*bytes*/) noexcept override { cudaFreeAsync(data, stream_); }

  Allocator& pinned_memory() override { return pinned_memory_; }

  void copy(View<const std::byte> from, View<std::byte> to) override {
    check(from.rows == 1
              ? cudaMemcpyAsync(to.data, from.data, from.cols, cudaMemcpyDefault, stream_)
              : cudaMemcpy2DAsync(to.data, to.stride, from.data, from.stride, from.cols, from.rows,
                                  cudaMemcpyDefault, stream_));
    // CUDA itself waits until it has done with memory that is not pinned.
    if (is_pinned(from.data) || is_pinned(to.data)) wait();
  }

  void run(const Program& program) override {
    void* argument = const_cast<Program*>(&program);
    check(cudaLaunchCooperativeKernel(interpreter_kernel(), hardware.teams, kThreads, &argument,
                                      shared_bytes_for(program), stream_));
  }

  void wait() override { check(cudaStreamSynchronize(stream_)); }

  void multiply_rows(Rows<const std::byte> a, Rows<const std::byte> b, Index depth, Storage storage,
                     MatrixView c) override {
    const Index size = float_format(storage).block_bytes;
    const cudaDataType narrow = storage == Storage::kF16 ? CUDA_R_16F : CUDA_R_16BF;
    blas().multiply(a.data, a.stride / size, b.data, b.stride / size, true, depth,
                    storage == Storage::kF32 ? CUDA_R_32F : narrow, c);
  }

  void multiply(ConstMatrixView a, ConstMatrixView b, MatrixView c, Update update,
                Precision precision) override {
    blas().multiply(a.data, a.stride, b.data, b.stride, false, a.cols, CUDA_R_32F, c, update,
                    precision);
  }

  void scale_rows(ConstMatrixView input, const float* factors, MatrixView out) override {
    blas().scale_rows(input, factors, out);
  }

  void subtract(ConstMatrixView input, MatrixView from) override { blas().subtract(input, from); }

  void solve_cholesky(ConstMatrixView r, MatrixView right) override {
    blas().solve_cholesky(r, right);
  }

  void add_gram(ConstMatrixView x, MatrixView c) override { blas().add_gram(x, c); }

  bool factor_cholesky(MatrixView matrix) override {
    if (!solver_) solver_.emplace(stream_);
    return solver_->factor_cholesky(matrix, *this);
  }

 private:
  const Blas& blas() { return blas_ ? *blas_ : blas_.emplace(stream_); }

  cudaStream_t stream_ = nullptr;
  PinnedMemory pinned_memory_;
  std::optional<Blas> blas_;
  std::optional<Solver> solver_;
};

}  // namespace

std::unique_ptr<Driver> open_driver() { return std::make_unique<GpuDriver>(); }

}  // namespace bitmill::cuda

#endif
