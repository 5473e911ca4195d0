#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <random>

#include "base/progress.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/packing.h"
#include "kernels/cuda/product_plan.h"
#include "simd/isa.h"

namespace bitmill::cuda {
namespace {

class CudaDevice final : public Accelerator {
 public:
  explicit CudaDevice(std::unique_ptr<Driver> driver) : recorder_(std::move(driver)) {}

  std::string name() const override { return recorder_.hardware().name; }

  std::byte* allocate(Index bytes) override { return recorder_.allocate(bytes); }
  void release(std::byte* data, Index bytes) noexcept override { recorder_.release(data, bytes); }

  Allocator& transfer_memory() override { return recorder_.driver_at_once().pinned_memory(); }

  void copy_bytes(View<const std::byte> from, View<std::byte> to) override {
    Driver& driver = recorder_.driver();
    if (from.rows > 0 && from.cols > 0) driver.copy(from, to);
  }

  Index bytes_for(const Format& format, Index rows, Index cols) const override {
    return format.is_float() ? rows * format.bytes_for(cols)
                             : TileLayout(format, rows, cols).bytes();
  }

  void fill(Weights& weights, Index first_row, Index rows, const std::byte* stored) override {
    const auto send = [&](const void* data, Index bytes, Index place) {
      recorder_.driver_at_once().copy({static_cast<const std::byte*>(data), 1, bytes},
                                      {weights.room() + place, 1, bytes});
    };
    const Index row_bytes = weights.format().bytes_for(weights.cols());
    if (weights.format().is_float()) return send(stored, rows * row_bytes, first_row * row_bytes);
    const TileLayout layout(weights.format(), weights.rows(), weights.cols());
    thread_local std::vector<std::byte> strips;
    strips.assign(ceil_div(rows, kStripRows) * layout.strip_bytes(), {});
    std::vector<float> factors(rows);
    for (Index row = 0; row < rows; ++row) {
      factors[row] = layout.pack_row(stored + row * row_bytes, static_cast<int>(row % kStripRows),
                                     &strips[row / kStripRows * layout.strip_bytes()]);
    }
    constexpr Index kFloat = sizeof(float);
    send(strips.data(), std::ssize(strips), first_row / kStripRows * layout.strip_bytes());
    send(factors.data(), rows * kFloat, layout.factors_start() + first_row * kFloat);
  }

  void multiply(ConstMatrixView input, const Norm* norm,
                std::span<const Product> products) override {
    products_.multiply(input, norm, products);
  }

  void attend(const Attention& attention) override {
    record_attention(attention, recorder_, split_results_);
  }

  void normalize(const Norm& norm, ConstMatrixView input, MatrixView out) override {
    products_.encode_dense(
        describe_input(input, &norm), Storage::kF32,
        {reinterpret_cast<std::byte*>(out.data), out.stride * Index{sizeof(float)}});
  }

  void rotate(const Hadamard& hadamard, ConstMatrixView input, MatrixView out) override {
    const ConstMatrixView blocks = blocks_of(hadamard).view();
    for (Index first = 0; first < input.cols; first += hadamard.block) {
      recorder_.driver().multiply(
          input.col_range(first, hadamard.block), blocks.row_range(first, hadamard.block),
          out.col_range(first, hadamard.block), Update::kReplace, Precision::kFloat);
    }
  }

  void look_up(const Weights& table, std::span<const Token> rows, MatrixView out,
               Finish finish) override {
    LookUp step{{Kind::kLookUp},
                describe_operand({&table, nullptr, out, finish}),
                table.format().storage,
                static_cast<int>(table.cols()),
                0,
                {}};
    for (Index first = 0; first < std::ssize(rows); first += step.count) {
      step.count = static_cast<int>(std::min(std::ssize(rows) - first, std::ssize(step.rows)));
      step.table.out.data = out[first];
      std::copy_n(&rows[first], step.count, step.rows);
      recorder_.add(step, step.rows + step.count, {kLookUpScratch});
    }
  }

  void scale_rows(ConstMatrixView input, std::span<const float> factors, MatrixView out) override {
    const Buffer<float> placed = upload(factors);
    recorder_.driver().scale_rows(input, placed.data(), out);
  }

  void subtract(ConstMatrixView input, MatrixView from) override {
    recorder_.driver().subtract(input, from);
  }

  void multiply_floats(MatrixView c, Update update, ConstMatrixView a, ConstMatrixView b) override {
    recorder_.driver().multiply(a, b, c, update, Precision::kBFloat16);
  }

  void solve(ConstMatrixView r, MatrixView right) override {
    recorder_.driver().solve_cholesky(r, right);
  }

  void add_squares(ConstMatrixView input, double* sums) override {
    recorder_.add(AddSquares{{Kind::kAddSquares}, describe_input(input, nullptr), sums});
  }

  void add_products(ConstMatrixView input, MatrixView products) override {
    recorder_.driver().add_gram(input, products);
  }

  bool factor(ConstMatrixView hessian, std::span<const float> diagonal,
              std::span<const Index> order, MatrixView result) override {
    const Buffer<float> placed_diagonal = upload(diagonal);
    const Buffer<Index> placed_order = upload(order);
    recorder_.add(Reorder{{Kind::kReorder},
                          hessian,
                          result,
                          placed_diagonal.data(),
                          placed_order.data(),
                          static_cast<int>(hessian.rows)});
    return recorder_.driver().factor_cholesky(result);
  }

  void feed_back(const Feedback& problem) override {
    const Index cols = std::ssize(problem.order);
    const Index rows = problem.values.rows * problem.values.cols / cols;
    const auto send = [&](ConstMatrixView slabs) {
      return upload(std::span(slabs.data, slabs.rows * slabs.cols));
    };
    const Buffer<Index> order = upload(problem.order);
    const Buffer<float> scales = send(problem.scales);
    const Buffer<float> offsets = send(problem.offsets);
    Buffer<float> values = send(problem.values);
    Matrix errors(cols, rows, *this);
    for (Index end = cols; end > 0; end -= kStretch) {
      const Index first = end - kStretch;
      if (end < cols) {
        recorder_.driver().multiply(
            problem.factor.row_range(first, kStretch).col_range(end, cols - end),
            errors.view().row_range(end, cols - end), errors.view().row_range(first, kStretch),
            Update::kReplace, Precision::kFloat);
      }
      recorder_.add(Round{{Kind::kRound},
                          problem.factor,
                          order.data(),
                          values.data(),
                          scales.data(),
                          offsets.data(),
                          errors.view(),
                          problem.layout,
                          static_cast<int>(rows),
                          static_cast<int>(cols),
                          static_cast<int>(first)});
    }
    copy(View(values.data(), 1, values.size()), View(problem.values.data, 1, values.size()));
  }

  MachineLimits measure_limits(std::span<const Weights* const> matrices) override {
    if (operations_per_second_ == 0) operations_per_second_ = measure_arithmetic();
    Buffer<std::uint32_t> sink(1, *this);
    const double bytes_per_second = rate_of([&] {
      Index bytes = 0;
      for (const Weights* matrix : matrices) {
        const Index size = std::ssize(matrix->bytes());
        recorder_.add(Read{{Kind::kRead, /*waits=*/false}, matrix->data(), size, sink.data()});
        bytes += size;
      }
      return bytes;
    });
    return {bytes_per_second, operations_per_second_};
  }

 private:
  // The diagonal blocks of its matrix, one below the other.
  const Matrix& blocks_of(const Hadamard& hadamard) {
    for (const auto& [known, blocks] : rotations_) {
      if (known == hadamard) return blocks;
    }
    Matrix blocks(std::ssize(hadamard.signs), hadamard.block);
    for (Index row = 0; row < blocks.rows(); ++row) {
      blocks[row][row % hadamard.block] = hadamard.signs[row];
      dispatch<HadamardKernels>().mix(blocks.view().row(row), hadamard.block);
    }
    return rotations_.emplace_back(hadamard, to_device(std::move(blocks))).second;
  }

  // Of `work`, which returns how much it did.
  template <class Work>
  double rate_of(const Work& work) {
    work();
    recorder_.driver().wait();
    const Stopwatch clock;
    Index done = 0;
    for (int i = 0; i < 8; ++i) done += work();
    recorder_.driver().wait();
    return static_cast<double>(done) / clock.seconds();
  }

  // On random values, because zeros draw less power and so run faster.
  double measure_arithmetic() {
    constexpr Index kSize = 4096;
    std::vector<std::uint16_t> halves(kSize * kSize);
    std::ranges::generate(halves, [random = std::minstd_rand()]() mutable {
      return static_cast<std::uint16_t>((random() & 0x8FFF) | 0x2000);
    });
    const Buffer<std::uint16_t> values = upload(halves);
    const Rows rows(reinterpret_cast<const std::byte*>(values.data()), 2 * kSize);
    Matrix result(kSize, kSize, *this);
    return rate_of([&] {
      recorder_.driver().multiply_rows(rows, rows, kSize, Storage::kF16, result.view());
      return 2 * kSize * kSize * kSize;
    });
  }

  Recorder recorder_;
  ProductPlanner products_{recorder_};
  Buffer<float> split_results_{0, recorder_};
  std::vector<std::pair<Hadamard, Matrix>> rotations_;
  double operations_per_second_ = 0;
};

}  // namespace

std::unique_ptr<Accelerator> make_device(std::unique_ptr<Driver> driver) {
  return std::make_unique<CudaDevice>(std::move(driver));
}

std::unique_ptr<Accelerator> open_device() { return make_device(open_driver()); }

}  // namespace bitmill::cuda
