#include <array>

#include "cuda/devices.h"
#include "kernels/dense.h"

namespace bitmill {
namespace {

// Weights and activations are each rounded to 16-bit floats, which gives about 5e-4. This leaves
// room for the worst of hundreds of short rows.
constexpr double kTolerance = 3e-3;

std::vector<const Format*> every_format() {
  std::vector<const Format*> formats = block_formats();

  for (const Storage storage : {Storage::kF32, Storage::kF16, Storage::kBF16}) {
    formats.push_back(&float_format(storage));
  }
  return formats;
}

// One matrix, decoded by the processor's code and loaded on the GPU.
struct Both {
  Matrix values;
  Weights weights;

  Matrix times(const Matrix& x) const {
    Matrix product(x.rows(), values.rows());
    dispatch<DenseKernels>().multiply(product.view(), Update::kReplace, Strided::of(x.view()),
                                      transpose(values.view()).view());
    return product;
  }
};

class GpuProducts : public OnEachGpu {
 protected:
  Both make(const Format& format, Index rows, Index cols, unsigned seed = 1) const {
    std::vector<std::byte> bytes(format.bytes_for(rows * cols));
    if (format.is_float()) {
      const Matrix values = random_matrix(1, rows * cols, seed);
      store_floats(format, values.view().row(0), bytes.data());
    } else {
      bytes = random_blocks(format, rows * cols, seed);
    }
    Weights weights = on_gpu([&] { return Weights(format, rows, cols); });
    for (Index row = 0; row < rows; row += Weights::kRowStep) {
      weights.fill(row, std::min(Weights::kRowStep, rows - row),
                   &bytes[format.bytes_for(row * cols)]);
    }
    return {decode_rows(format, bytes, cols), std::move(weights)};
  }

  void expect_product(const Both& matrix, Index tokens) const {
    const Matrix x = random_matrix(tokens, matrix.values.cols(), 2);
    const Matrix input = placed(x);
    // A column on each side, and a row below, must stay as they are.
    Matrix expected = random_matrix(tokens + 1, matrix.values.rows() + 2, 3);
    Matrix out = placed(expected);
    const auto inside = [&](Matrix& whole) {
      return whole.view().row_range(0, tokens).col_range(1, matrix.values.rows());
    };
    cpu_device().copy(matrix.times(x).view(), inside(expected));
    gpu_->multiply(input.view(), nullptr,
                   std::array{Product{&matrix.weights, nullptr, inside(out)}});
    const Format& format = matrix.weights.format();
    Matrix actual = gpu_->to_host(std::move(out));
    EXPECT_LT(worst_row_error(actual, expected),
              format.storage == Storage::kBF16 ? 1e-2 : kTolerance)
        << format.name << ", " << matrix.values.rows() << " x " << matrix.values.cols() << ", "
        << tokens << " tokens";
    for (Index row = 0; row < actual.rows(); ++row) {
      ASSERT_EQ(actual[row][0], expected[row][0]);
      ASSERT_EQ(actual[row][actual.cols() - 1], expected[row][actual.cols() - 1]);
    }
  }
};

RUN_ON_EACH_GPU(GpuProducts);

TEST_P(GpuProducts, RowsOfEveryFormatAreLookedUp) {
  for (const Format* format : every_format()) {
    const Both matrix =
        make(*format, 83, 512 + (format->block_size < 256 ? format->block_size : 0));
    const std::array<Token, 5> rows{82, 0, 37, 64, 37};
    Matrix expected(rows.size(), matrix.values.cols());
    for (Index i = 0; i < expected.rows(); ++i) {
      for (Index col = 0; col < expected.cols(); ++col)
        expected[i][col] = 2 * matrix.values[rows[i]][col];
    }
    Matrix out = placed(random_matrix(expected.rows(), expected.cols(), 4));
    gpu_->look_up(matrix.weights, rows, out.view(), Finish::kStore);
    gpu_->look_up(matrix.weights, rows, out.view(), Finish::kAdd);
    EXPECT_LT(worst_row_error(gpu_->to_host(std::move(out)), expected), 1e-3) << format->name;
  }
}

TEST_P(GpuProducts, EveryFormatMatchesTheProcessor) {
  for (const Format* format : every_format()) {
    const Index cols = (few_cases() ? 256 : 1024) + format->block_size;
    const Both matrix = make(*format, few_cases() ? 41 : 301, cols);
    for (const Index tokens :
         few_cases() ? std::vector{2} : std::vector{1, 8, 9, 17, 33, 65, 257}) {
      expect_product(matrix, tokens);
    }
  }
}

TEST_P(GpuProducts, AnyShapeWorksAtAnyBatchSize) {
  using Sizes = std::vector<std::array<Index, 3>>;
  Sizes cases{{20, 256, 1},   {130, 5120, 1}, {50, 768, 8},  {257, 512, 9},
              {20, 1792, 17}, {33, 256, 65},  {40, 256, 256}};
  if (!few_cases()) {
    for (const Index tokens : {1, 2, 3, 5, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 129, 255, 512}) {
      cases.insert(cases.end(), {{15, 256, tokens}, {2111, 2304, tokens}, {256, 14336, tokens}});
    }
    cases.insert(cases.end(),
                 {{40000, 256, 1}, {40000, 256, 20}, {5000, 14336, 1}, {5000, 14336, 300}});
  }
  std::ranges::sort(cases);
  Both matrix;
  for (const auto& [rows, cols, tokens] : cases) {
    if (rows != matrix.values.rows() || cols != matrix.values.cols())
      matrix = make(*find_format("Q4_K"), rows, cols);
    expect_product(matrix, tokens);
  }
}

TEST_P(GpuProducts, RowsOfAnySizeKeepTheirPrecision) {
  const Format& format = *find_format("MXFP4");
  std::vector<std::byte> bytes = random_blocks(format, 3 * 32, 1);
  bytes[0] = std::byte{128 - 50};
  bytes[format.block_bytes] = std::byte{128 + 50};
  Weights weights = on_gpu([&] { return Weights(format, 3, 32); });
  weights.fill(0, 3, bytes.data());
  Matrix out(3, 32, *gpu_);
  gpu_->look_up(weights, std::array<Token, 3>{0, 1, 2}, out.view(), Finish::kStore);
  EXPECT_EQ(worst_row_error(gpu_->to_host(std::move(out)), decode_rows(format, bytes, 32)), 0);
}

// A feed-forward layer and then three matrices on its result, as the processor does them in floats.
TEST_P(GpuProducts, NormsBiasesActivationsAndGatesFuseAcrossFormats) {
  constexpr Index kWidth = 256;
  constexpr Index kInner = 288;
  using Names = std::array<const char*, 3>;
  for (const Names& names : {Names{"Q3_K", "Q6_K", "Q5_0"}, Names{"F16", "Q4_K", "F32"}}) {
    std::array matrices{make(*find_format(names[0]), kInner, kWidth, 1),
                        make(*find_format(names[1]), kInner, kWidth, 2),
                        make(*find_format(names[2]), kWidth, kInner, 3),
                        make(*find_format(names[1]), 24, kWidth, 4),
                        make(*find_format(names[0]), 7, kWidth, 5),
                        make(*find_format(names[2]), 17, kWidth, 6)};
    for (const Index tokens :
         few_cases() ? std::vector{3, 11} : std::vector{1, 3, 11, 40, 150, 300}) {
      const auto run = [&](Device& device) {
        const auto numbers = [&](Index count, unsigned seed, float size) {
          const Matrix values = random_matrix(1, count, seed, size);
          return device.upload(values.view().row(0));
        };
        std::vector<Weights> floats;
        std::vector<Buffer<float>> stores;
        floats.reserve(matrices.size());
        const auto weights = [&](int i) -> const Weights* {
          if (device.accelerator() != nullptr) return &matrices[i].weights;
          const ConstMatrixView values = matrices[i].values.view();
          float* store = stores.emplace_back(values.rows * values.cols).data();
          device.copy(values, MatrixView(store, values.rows, values.cols));
          return &floats.emplace_back(
              float_format(Storage::kF32), values.rows, values.cols,
              std::shared_ptr<const std::byte>(std::shared_ptr<void>(),
                                               reinterpret_cast<std::byte*>(store)));
        };
        const Norm rms{numbers(kWidth, 1, 0.05F), {}, 1e-5F, false};
        const Norm centred{numbers(kWidth, 2, 0.05F), numbers(kWidth, 3, 0.05F), 1e-5F, true};
        const Buffer<float> bias = numbers(kInner, 4, 1);
        Matrix states = device.to_device(random_matrix(tokens, kWidth, 5));
        Matrix inner(tokens, kInner, device);
        Matrix out(tokens, 48, device);
        device.multiply(states.view(), &rms,
                        std::array{Product{weights(0), nullptr, inner.view(), Finish::kSilu},
                                   Product{weights(1), bias.data(), inner.view(), Finish::kGate}});
        device.multiply(inner.view(), nullptr,
                        std::array{Product{weights(2), bias.data(), states.view(), Finish::kAdd}});
        device.multiply(
            states.view(), &centred,
            std::array{Product{weights(3), bias.data(), out.view().col_range(0, 24), Finish::kGelu},
                       Product{weights(4), nullptr, out.view().col_range(24, 7)},
                       Product{weights(5), nullptr, out.view().col_range(31, 17)}});
        return device.to_host(std::move(out));
      };
      EXPECT_LT(worst_row_error(run(*gpu_), run(cpu_device())), 5e-3)
          << names[0] << ", " << tokens << " tokens";
    }
  }
}

}  // namespace
}  // namespace bitmill
