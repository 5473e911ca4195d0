#include "kernels/dense.h"

#include "support/numeric.h"

namespace bitmill {
namespace {

RUN_ON_EACH_ISA(Dense);

TEST_P(Dense, MultipliesByRowsOrColumns) {
  const Matrix a = random_matrix(13, 300, 1);
  const Matrix b = random_matrix(300, 83, 2);
  const Matrix expected = plain_product(a.view(), transpose(b.view()).view());
  Matrix c = random_matrix(13, 83, 3);
  const DenseKernels& dense = dispatch<DenseKernels>();
  dense.multiply(c.view(), Update::kReplace, Strided::of(a.view()), b.view());
  EXPECT_LT(relative_error(c.view(), expected.view()), 1e-6);
  dense.multiply(c.view(), Update::kAdd, Strided::of(a.view()), b.view());
  dense.multiply(c.view(), Update::kSubtract, Strided::transpose_of(transpose(a.view()).view()),
                 b.view());
  EXPECT_LT(relative_error(c.view(), expected.view()), 1e-6);
}

TEST_P(Dense, GramFillsTheUpperTriangle) {
  const Matrix x = random_matrix(531, 75, 1);
  const Matrix columns = transpose(x.view());
  const Matrix expected = plain_product(columns.view(), columns.view());
  for (const Precision precision : {Precision::kFloat, Precision::kBFloat16}) {
    Matrix c(75, 75);
    dispatch<DenseKernels>().gram(c.view(), Update::kAdd, x.view(), precision);
    for (Index i = 0; i < 75; ++i) {
      for (Index j = 0; j < i; ++j) c[i][j] = c[j][i];
    }
    EXPECT_LT(relative_error(c.view(), expected.view()),
              precision == Precision::kFloat ? 1e-6 : 2e-3);
  }
}

}  // namespace
}  // namespace bitmill
