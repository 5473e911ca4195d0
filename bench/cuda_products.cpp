// Times single products on the GPU, for the table in docs/cuda.md. Arguments: formats (Q4_K int4).
//
// Each runs from floats to floats, and starts only when the one before has ended. They go round
// 512 MB of matrices, so that none is in the cache.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/error.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "kernels/cuda/cuda_device.h"
#include "model/random_model.h"

namespace bitmill {
namespace {

std::vector<Weights> make_matrices(const Format& format, Index cols, Index rows) {
  const Tensor tensor = random_tensor({"matrix", {cols, rows}, &format});
  std::vector<Weights> matrices;
  for (Index bytes = 0; bytes < Index{512} << 20; bytes += tensor.bytes()) {
    Weights& weights = matrices.emplace_back(format, rows, cols);
    parallel_ranges(rows, Weights::kRowStep, [&](Index first, Index count) {
      weights.fill(first, count, tensor.read(first, count).get());
    });
  }
  return matrices;
}

// The median of several runs. If `alone`, each product is a launch of its own.
double microseconds(Device& gpu, const std::vector<Weights>& matrices, Index tokens, bool alone) {
  Matrix values(tokens, matrices[0].cols());
  std::minstd_rand random;
  std::normal_distribution<float> normal;
  for (Index row = 0; row < tokens; ++row) {
    std::ranges::generate(values.view().row(row), [&] { return normal(random); });
  }
  const Matrix input = gpu.to_device(std::move(values));
  Matrix out(tokens, matrices[0].rows(), gpu);
  constexpr Index kProducts = 200;
  std::array<double, 5> times{};
  for (double& time : times) {
    const Stopwatch clock;
    for (Index i = 0; i < kProducts; ++i) {
      gpu.multiply(input.view(), nullptr,
                   std::array{Product{&matrices[i % std::ssize(matrices)], nullptr, out.view()}});
      if (alone) gpu.copy(MatrixView(), MatrixView());
    }
    float result = 0;
    gpu.copy(View(out[0], 1, 1), View(&result, 1, 1));
    time = 1e6 * clock.seconds() / kProducts;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void print_table(std::vector<std::string> names) {
  if (names.empty()) names = {"Q4_K", "int4"};
  const auto gpu = cuda::open_device();
  const DeviceScope scope(*gpu);
  fmt::print(
      "| {}, µs for batch 1 / 16 / 64 / 512 | 4096 to 4096 | 4096 to 28672 | 14336 to 4096 |\n"
      "|---|---|---|---|\n",
      gpu->name());
  for (const std::string& name : names) {
    const Format* format = find_format(name);
    for (const Format& other : kernel_only_formats()) {
      if (format == nullptr && other.name == name) format = &other;
    }
    if (format == nullptr) fail("{}: no such format", name);
    std::array<std::string, 2> lines{name, name + ", launched one by one"};
    for (const auto& [cols, rows] : {std::pair{4096, 4096}, {4096, 28672}, {14336, 4096}}) {
      const std::vector<Weights> matrices = make_matrices(*format, cols, rows);
      for (const bool alone : {false, true}) {
        for (const Index tokens : {1, 16, 64, 512}) {
          lines[alone] += fmt::format("{}{:.1f}", tokens == 1 ? " | " : " / ",
                                      microseconds(*gpu, matrices, tokens, alone));
        }
      }
    }
    fmt::print("| {} |\n| {} |\n", lines[0], lines[1]);
  }
}

}  // namespace
}  // namespace bitmill

int main(int argc, char** argv) {
  try {
    bitmill::print_table({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
