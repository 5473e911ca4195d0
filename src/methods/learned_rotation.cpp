#include "methods/learned_rotation.h"

#include <cmath>

#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/device.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

void multiply_on_all_threads(Matrix& c, Update update, Strided a, const Matrix& b) {
  parallel_ranges(c.rows(), 96, [&](Index first, Index count) {
    dispatch<DenseKernels>().multiply(c.view().row_range(first, count), update,
                                      {a.data + first * a.row_stride, a.row_stride, a.col_stride},
                                      b.view());
  });
}

// Makes `momentum` lean towards the skew part of `gradient`, and returns its size.
float add_skew_part(const Matrix& gradient, Matrix& momentum) {
  constexpr float kMemory = 0.8F;
  double squares = 0;
  for (Index row = 0; row < gradient.rows(); ++row) {
    for (Index col = 0; col < row; ++col) {
      const float value = kMemory * momentum[row][col] + gradient[row][col] - gradient[col][row];
      momentum[row][col] = value;
      momentum[col][row] = -value;
      squares += 2 * double{value} * value;
    }
  }
  return static_cast<float>(std::sqrt(squares));
}

// Solves Y = R + (R + Y) A for a small skew A, by repeating it.
void take_cayley_step(Matrix& rotation, const Matrix& skew, Matrix& fixed, Matrix& next) {
  cpu_device().copy(rotation.view(), fixed.view());
  multiply_on_all_threads(fixed, Update::kAdd, Strided::of(rotation.view()), skew);
  for (int i = 0; i < 3; ++i) {
    cpu_device().copy(fixed.view(), next.view());
    multiply_on_all_threads(next, Update::kAdd, Strided::of(rotation.view()), skew);
    std::swap(rotation, next);
  }
}

// One step of Newton and Schulz: R (3 - R' R) / 2.
void restore_orthogonality(Matrix& rotation, Matrix& gram, Matrix& next) {
  multiply_on_all_threads(gram, Update::kReplace, Strided::transpose_of(rotation.view()), rotation);
  for (Index row = 0; row < gram.rows(); ++row) {
    dispatch<RowKernels>().scale(gram.view().row(row), gram[row], -0.5F);
    gram[row][row] += 1.5F;
  }
  multiply_on_all_threads(next, Update::kReplace, Strided::of(rotation.view()), gram);
  std::swap(rotation, next);
}

}  // namespace

Matrix learn_rotation(Index size, const std::function<void(MatrixView)>& draw, Progress& progress) {
  constexpr Index kVectors = 4096;
  constexpr Index kGroup = 32;
  // The size of the skew matrix at first, which bounds how slowly a step converges.
  constexpr float kLongestStep = 0.25F;
  const RowKernels& kernels = dispatch<RowKernels>();
  Matrix rotation(size, size);
  for (Index i = 0; i < size; ++i) rotation[i][i] = 1;
  Matrix momentum(size, size);
  Matrix skew(size, size);
  std::array<Matrix, 2> room{Matrix(size, size), Matrix(size, size)};
  Matrix vectors(kVectors, size);
  Matrix turned(kVectors, size);
  for (Index step = 0; step < kRotationSteps; ++step, progress.advance(1)) {
    draw(vectors.view());
    multiply_on_all_threads(turned, Update::kReplace, Strided::of(vectors.view()), rotation);
    parallel_for(kVectors, [&](Index i) {
      const std::span values = turned.view().row(i);
      const std::span cubes = vectors.view().row(i);
      const float length = std::sqrt(kernels.dot(values, values.data()) / static_cast<float>(size));
      kernels.scale(values, values.data(), length > 0 ? 1 / length : 0);
      kernels.multiply(cubes, values.data(), values.data());
      for (Index first = 0; first < size; first += kGroup) {
        const std::span part = cubes.subspan(first, std::min(kGroup, size - first));
        kernels.scale(part, part.data(), 1 / std::sqrt(kernels.dot(part, part.data()) + 1e-12F));
      }
      kernels.multiply(cubes, cubes.data(), values.data());
    });
    multiply_on_all_threads(skew, Update::kReplace, Strided::transpose_of(turned.view()), vectors);
    const float length = add_skew_part(skew, momentum);
    if (!(length > 0)) continue;
    const float rate = kLongestStep * static_cast<float>(kRotationSteps - step) / kRotationSteps;
    cpu_device().scale_rows(momentum.view(), std::vector(size, -rate / length), skew.view());
    take_cayley_step(rotation, skew, room[0], room[1]);
  }
  for (int i = 0; i < 3; ++i) restore_orthogonality(rotation, room[0], room[1]);
  return rotation;
}

}  // namespace bitmill
