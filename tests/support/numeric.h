#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "base/half.h"
#include "base/matrix.h"
#include "formats/format.h"
#include "simd/isa.h"

namespace bitmill {

// A suite that derives from this runs once for each instruction set that the processor has.
class OnEachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override { set_isa(GetParam()); }
  void TearDown() override { set_isa(supported_isas().back()); }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type's name.
#define RUN_ON_EACH_ISA(Suite)                                               \
  using Suite = OnEachIsa;                                                   \
  INSTANTIATE_TEST_SUITE_P(Isas, Suite, testing::ValuesIn(supported_isas()), \
                           [](const auto& test) { return std::string(isa_name(test.param)); })
// NOLINTEND(bugprone-macro-parentheses)

inline Matrix random_matrix(Index rows, Index cols, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Matrix matrix(rows, cols);
  for (Index row = 0; row < rows; ++row) {
    for (float& value : matrix.view().row(row)) value = normal(random);
  }
  return matrix;
}

inline std::vector<const Format*> block_formats() {
  std::vector<const Format*> formats;
  for (const Format& format : kernel_only_formats()) formats.push_back(&format);
  for (const Format& format : all_formats()) {
    if (!format.is_float()) formats.push_back(&format);
  }
  return formats;
}

// Blocks that use every pattern of bits, with scales of a sensible size.
inline std::vector<std::byte> random_blocks(const Format& format, Index values, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::byte> bytes(format.bytes_for(values));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  std::normal_distribution<float> normal(0, 0.01F);
  for (std::size_t at = 0; at < bytes.size(); at += format.block_bytes) {
    Block block;
    format.unpack(&bytes[at], block);
    block.scale = Half::from(normal(random)).value();
    if (format.layout.scaling == Scaling::kPowerOfTwo)
      block.scale = std::exp2(std::floor(200 * block.scale));
    block.offset = Half::from(normal(random)).value();
    format.pack(block, &bytes[at]);
  }
  return bytes;
}

inline Matrix decode_rows(const Format& format, const std::vector<std::byte>& bytes, Index cols) {
  Matrix values(std::ssize(bytes) / format.bytes_for(cols), cols);
  for (Index row = 0; row < values.rows(); ++row) {
    dequantize(format, &bytes[row * format.bytes_for(cols)], values.view().row(row));
  }
  return values;
}

// The length of the difference over the length of `expected`.
inline double relative_error(ConstMatrixView actual, ConstMatrixView expected) {
  double difference = 0;
  double size = 0;
  for (Index row = 0; row < expected.rows; ++row) {
    for (Index col = 0; col < expected.cols; ++col) {
      difference += std::pow(double{actual[row][col]} - expected[row][col], 2);
      size += std::pow(expected[row][col], 2);
    }
  }
  return std::sqrt(difference / size);
}

// a times the transpose of b, by the definition.
inline Matrix plain_product(ConstMatrixView a, ConstMatrixView b) {
  Matrix product(a.rows, b.rows);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < b.rows; ++j) {
      const float* left = a[i];
      const float* right = b[j];
      double sum = 0;
      for (Index k = 0; k < a.cols; ++k) sum += double{left[k]} * right[k];
      product[i][j] = static_cast<float>(sum);
    }
  }
  return product;
}

inline Matrix transpose(ConstMatrixView matrix) {
  Matrix result(matrix.cols, matrix.rows);
  for (Index i = 0; i < matrix.rows; ++i) {
    for (Index j = 0; j < matrix.cols; ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

}  // namespace bitmill
