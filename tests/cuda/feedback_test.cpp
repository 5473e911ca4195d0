#include "cuda/devices.h"
#include "methods/error_feedback.h"
#include "methods/statistics.h"

namespace bitmill {
namespace {

using GpuFeedback = OnEachGpu;
RUN_ON_EACH_GPU(GpuFeedback);

// Columns that are strongly correlated, so that feedback has much to gain.
Matrix correlated_inputs(Index tokens, Index cols) {
  Matrix x = plain_product(random_matrix(tokens, 16, 1).view(), random_matrix(cols, 16, 2).view());
  const Matrix noise = random_matrix(tokens, cols, 3);
  for (Index row = 0; row < tokens; ++row) {
    for (Index col = 0; col < cols; ++col) x[row][col] += noise[row][col];
  }
  return x;
}

InputStatistics statistics_of(const Matrix& x) {
  InputStatistics statistics(x.cols(), InputStatistics::Detail::kProducts);
  statistics.add(x.view().row_range(0, 37));
  statistics.add(x.view().row_range(37, x.rows() - 37));
  return statistics;
}

TEST_P(GpuFeedback, EveryFormatLosesWhatItDoesOnTheProcessor) {
  const Index cols = few_cases() ? 256 : 512;
  const Matrix x = correlated_inputs(300, cols);
  const Matrix weights = random_matrix(70, cols, 4, 0.05F);
  const Matrix exact = plain_product(x.view().row_range(0, 40), weights.view());
  std::vector<const Format*> formats = block_formats();
  if (few_cases()) formats = {find_format("Q2_K"), find_format("NVFP4"), find_format("IQ3_S")};
  std::set<Index> tiles;
  for (const Format* format : formats) tiles.insert(make_grid(*format)->tile());

  const InputStatistics expected = statistics_of(x);
  const InputStatistics actual = on_gpu([&] { return statistics_of(placed(x)); });
  for (Index col = 0; col < cols; ++col) {
    ASSERT_NEAR(actual.importance()[col] / expected.importance()[col], 1, 1e-5);
  }
  const auto on_processor = ErrorFeedback::make(expected.products(), kPublishedDamping, {}, tiles);
  const auto on_card =
      on_gpu([&] { return ErrorFeedback::make(actual.products(), kPublishedDamping, {}, tiles); });
  ASSERT_NE(on_card, nullptr);
  for (const Format* format : formats) {
    const auto loss = [&](const Rounding& rounding) {
      std::vector<std::byte> bytes(weights.rows() * format->bytes_for(cols));
      rounding.quantize(*make_grid(*format), weights.view(), bytes.data());
      const Matrix rounded = decode_rows(*format, bytes, cols);
      return relative_error(plain_product(x.view().row_range(0, 40), rounded.view()).view(),
                            exact.view());
    };
    const double placed_loss = loss(*on_card);
    EXPECT_NEAR(placed_loss / loss(*on_processor), 1, 0.1) << format->name;
    EXPECT_LT(placed_loss, 0.8 * loss(NearestRounding())) << format->name;
  }
}

TEST_P(GpuFeedback, AHessianThatCannotBeFactoredGivesNoMethod) {
  Matrix hessian(32, 32);
  for (Index i = 0; i < 32; ++i) hessian[i][i] = 1;
  hessian[3][20] = 50;
  EXPECT_EQ(on_gpu([&] { return ErrorFeedback::make(placed(hessian).view(), kBroadDamping); }),
            nullptr);
}

}  // namespace
}  // namespace bitmill
