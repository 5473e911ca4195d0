#include "methods/rounding.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "methods/allocation.h"
#include "methods/cholesky.h"
#include "methods/correction.h"
#include "methods/error_feedback.h"
#include "methods/row_feedback.h"
#include "methods/sensitivity.h"
#include "methods/statistics.h"
#include "support/numeric.h"

namespace bitmill {
namespace {

RUN_ON_EACH_ISA(Methods);

Matrix rounded(const Rounding& method, const Format& format, const Matrix& weights) {
  std::vector<std::byte> bytes(weights.rows() * format.bytes_for(weights.cols()));
  method.quantize(*make_grid(format), weights.view(), bytes.data());
  return decode_rows(format, bytes, weights.cols());
}

// Inputs as layers see them: correlated, and some columns far larger than others.
Matrix correlated_inputs(Index tokens, Index cols) {
  Matrix x = plain_product(random_matrix(tokens, 24, 1).view(), random_matrix(cols, 24, 2).view());
  const Matrix noise = random_matrix(tokens, cols, 3);
  for (Index t = 0; t < tokens; ++t) {
    for (Index col = 0; col < cols; ++col)
      x[t][col] = (x[t][col] + noise[t][col]) * (col % 13 == 0 ? 5.0F : 1.0F);
  }
  return x;
}

InputStatistics statistics_of(const Matrix& x) {
  InputStatistics statistics(x.cols(), InputStatistics::Detail::kProducts);
  statistics.add(x.view());
  return statistics;
}

TEST_P(Methods, PlainRoundingIsAsFineAsTheBitsAllow) {
  const Matrix weights = random_matrix(19, 512, 1, 0.02F);
  for (const Format* format : block_formats()) {
    if (format->layout.has_float_scale) continue;  // Its grid is NVFP4's.
    // No code can get below 2 to the minus bits, and simple ones stay within twice that or so.
    const double allowed =
        (format->layout.group > 32 ? 2.2 : 2.6) * std::exp2(-format->bits_per_weight());
    EXPECT_LT(relative_error(rounded(NearestRounding(), *format, weights).view(), weights.view()),
              allowed)
        << format->name;
  }
}

TEST_P(Methods, EachBeatsTheLastInEveryFormat) {
  const Matrix weights = random_matrix(12, 256, 4, 0.02F);
  const Matrix x = correlated_inputs(400, 256);
  const Matrix outputs = plain_product(x.view(), weights.view());
  const InputStatistics statistics = statistics_of(x);
  const auto feedback =
      ErrorFeedback::make(statistics.products(), kPublishedDamping, {}, {1, 16, 32});
  ASSERT_NE(feedback, nullptr);
  for (const Format& format : all_formats()) {
    if (format.is_float()) continue;
    const auto loss = [&](const Rounding& method) {
      return relative_error(plain_product(x.view(), rounded(method, format, weights).view()).view(),
                            outputs.view());
    };
    const double weighted = loss(NearestRounding(statistics.importance()));
    // Importance steers scales, so it needs a free choice of them, and many.
    if (format.layout.group <= 32 && format.layout.scaling != Scaling::kPowerOfTwo) {
      EXPECT_LT(weighted, 0.97 * loss(NearestRounding())) << format.name;
    }
    EXPECT_LT(loss(*feedback), 0.6 * weighted) << format.name;
  }
}

TEST_P(Methods, LatticeRoundingFindsTheNearestEntry) {
  for (const char* name : {"IQ2_S", "IQ3_S"}) {
    const Format& format = *find_format(name);
    const Lattice& lattice = *format.lattice;
    const auto grid = make_grid(format);
    const Matrix slab = random_matrix(1, 256 * kSlabRows, 1);
    std::vector<float> importance(256);
    for (std::size_t i = 0; i < importance.size(); ++i)
      importance[i] = static_cast<float>(1 + i % 5);
    Codes codes;
    codes.reshape(format.layout, 256);
    grid->fit(0, slab[0], importance.data(), 0, codes);
    std::vector<float> result(grid->tile() * kSlabRows);
    grid->round(0, slab[0], importance.data(), codes, result.data());
    for (Index row = 0; row < kSlabRows; ++row) {
      const float scale =
          codes.scales[row] * format.layout.fraction() * (2 * codes.group_scales[row] + 1);
      const auto error = [&](const auto& size_at) {
        double sum = 0;
        for (Index j = 0; j < lattice.size; ++j)
          sum += importance[j] * std::pow(std::abs(slab[0][j * kSlabRows + row]) - size_at(j), 2);
        return sum;
      };
      double least = INFINITY;
      for (const int entry : lattice.entries) {
        least = std::min(least, error([&](Index j) {
                           const int digit =
                               (entry >> j * lattice.digit_bits()) % (1 << lattice.digit_bits());
                           return scale * static_cast<float>(format.layout.table[digit]);
                         }));
      }
      EXPECT_NEAR(error([&](Index j) { return std::abs(result[j * kSlabRows + row]); }), least,
                  1e-4 * least)
          << name;
    }
  }
}

TEST_P(Methods, ALatticeTileRescalesToSuitItsTargets) {
  for (const Format* format : block_formats()) {
    if (format->lattice == nullptr) continue;
    const auto grid = make_grid(*format);
    const Matrix slab = random_matrix(256, kSlabRows, 1);
    const std::vector<float> importance(256, 1.0F);
    Codes codes;
    codes.reshape(format->layout, 256);
    grid->fit(0, slab[0], importance.data(), 0, codes);
    const auto error_at = [&](float size) {
      const Matrix targets = random_matrix(grid->tile(), kSlabRows, 2, size);
      Matrix result(grid->tile(), kSlabRows);
      grid->round(0, targets[0], importance.data(), codes, result[0]);
      return relative_error(result.view(), targets.view());
    };
    EXPECT_LT(error_at(0.4F), 1.2 * error_at(1)) << format->name;
  }
}

TEST_P(Methods, TernaryAndBinaryWeightsAreKeptExactly) {
  for (const char* name : {"TQ1_0", "TQ2_0", "Q2_0", "Q1_0"}) {
    const Format& format = *find_format(name);
    Matrix weights = random_matrix(3, 256, 1);
    for (Index row = 0; row < 3; ++row) {
      for (float& value : weights.view().row(row)) {
        value = format.layout.levels.bits() > 1 && std::abs(value) < 0.5F
                    ? 0
                    : std::copysign(0.375F, value);
      }
    }
    EXPECT_EQ(relative_error(rounded(NearestRounding(), format, weights).view(), weights.view()), 0)
        << name;
  }
}

TEST_P(Methods, StayFiniteOnDegenerateWeights) {
  const InputStatistics statistics = statistics_of(correlated_inputs(64, 256));
  const auto feedback = ErrorFeedback::make(statistics.products(), kBroadDamping, {}, {1, 16, 32});
  const NearestRounding unweighted(std::vector<float>(256, 0.0F));
  for (const Format* format : block_formats()) {
    Matrix weights = random_matrix(9, 256, 5);
    const std::array<float, 7> sizes{
        0, 1e-42F, 1e-30F, 1e-20F, 1e-8F, 1e-6F, format->largest_value() / 5};
    for (Index row = 0; row < 7; ++row) {
      for (float& value : weights.view().row(row)) value *= sizes[row];
    }
    std::fill_n(weights[7], 256, -0.75F);
    std::fill_n(weights[8], 256, 0.75F);
    for (const Rounding* method : std::array<const Rounding*, 2>{&unweighted, feedback.get()}) {
      const Matrix result = rounded(*method, *format, weights);
      for (Index row = 0; row < 6; ++row) {
        EXPECT_EQ(find_beyond(result.view().row(row), 20 * sizes[row]), -1)
            << format->name << " " << row;
      }
      // Feedback trades error in the weights for error in the outputs: much of it, at one bit.
      const double allowed = method == &unweighted || format->bits_per_weight() > 2.5 ? 0.65 : 1.2;
      EXPECT_LT(relative_error(result.view().row_range(6, 1), weights.view().row_range(6, 1)),
                allowed)
          << format->name;
      // A codebook need not have a pattern of equal values, nor a float scale their size.
      const bool can_be_exact =
          format->lattice == nullptr && format->layout.scaling == Scaling::kPlain;
      EXPECT_LT(relative_error(result.view().row_range(7, 2), weights.view().row_range(7, 2)),
                can_be_exact ? 0.03 : 0.6)
          << format->name;
    }
  }
}

TEST_P(Methods, FeedbackSurvivesASingularHessianAndRefusesAnEmptyOne) {
  Matrix x = random_matrix(3, 64, 1);
  for (Index t = 0; t < 3; ++t) x[t][1] = x[t][0];
  EXPECT_NE(ErrorFeedback::make(statistics_of(x).products(), Damping{}), nullptr);
  EXPECT_EQ(ErrorFeedback::make(Matrix(64, 64).view(), kBroadDamping), nullptr);
  x[0][5] = INFINITY;
  EXPECT_EQ(ErrorFeedback::make(statistics_of(x).products(), kBroadDamping), nullptr);
}

TEST_P(Methods, DampingForFewTokensLosesLessOnOtherInputs) {
  const Matrix weights = random_matrix(32, 256, 4, 0.02F);
  const InputStatistics statistics = statistics_of(random_matrix(300, 256, 5));
  // The inputs are independent, so on others the loss is the weights' own error.
  const auto loss = [&](Damping damping) {
    const auto feedback = ErrorFeedback::make(statistics.products(), damping);
    return relative_error(rounded(*feedback, *find_format("Q4_0"), weights).view(), weights.view());
  };
  EXPECT_LT(loss(broad_damping(256, 300)), 0.9 * loss(broad_damping(256, 1'000'000)));
}

TEST_P(Methods, CholeskyFactorMultipliesBack) {
  for (const Index size : {1, 37, 64, 203}) {
    const Matrix root = random_matrix(size, size + 20, 1);
    const Matrix expected = plain_product(root.view(), root.view());
    Matrix factor = plain_product(root.view(), root.view());
    ASSERT_TRUE(factor_cholesky(factor));
    for (Index row = 0; row < size; ++row) std::fill_n(factor[row], row, 0.0F);
    const Matrix lower = transpose(factor.view());
    EXPECT_LT(relative_error(plain_product(lower.view(), lower.view()).view(), expected.view()),
              1e-6);
  }
  Matrix indefinite(2, 2);
  indefinite[0][0] = indefinite[1][1] = 1;
  indefinite[0][1] = 2;
  EXPECT_FALSE(factor_cholesky(indefinite));
}

// The KL that an error in the weights costs, as a survey sees it.
double second_order_loss(const Matrix& weights, Matrix rounded, const Matrix& x, const Matrix& g) {
  for (Index row = 0; row < weights.rows(); ++row) {
    for (Index col = 0; col < weights.cols(); ++col) rounded[row][col] -= weights[row][col];
  }
  const Matrix errors = plain_product(x.view(), rounded.view());
  double sum = 0;
  for (Index t = 0; t < x.rows(); ++t) {
    sum += std::pow(std::inner_product(g[t], g[t] + g.cols(), errors[t], 0.0), 2);
  }
  return sum / 2 / static_cast<double>(x.rows());
}

TEST_P(Methods, FeedbackAcrossRowsCancelsErrorsWhereGradientsGoTogether) {
  const Matrix weights = random_matrix(100, 64, 4, 0.02F);
  const Matrix x = random_matrix(600, 64, 5);
  const Matrix g = correlated_inputs(600, 100);
  ChainedMoments moments(100, 64);  // Two chains, the second shorter.
  moments.add(g.view());
  Spill spill(std::filesystem::temp_directory_path() / ("bitmill-" + std::to_string(getpid())));
  const RowFeedback rows(moments.factors(kPublishedDamping, RowFeedback::tiles), spill);
  const Format& format = *find_format("Q4_0");
  std::vector<std::byte> bytes(format.bytes_for(weights.rows() * weights.cols()));
  rows.quantize(NearestRounding(), *make_grid(format), weights.view(), bytes.data());
  EXPECT_LT(second_order_loss(weights, decode_rows(format, bytes, 64), x, g),
            0.5 * second_order_loss(weights, rounded(NearestRounding(), format, weights), x, g));
}

TEST_P(Methods, ThePredictedLossIsThatOfRounding) {
  const Matrix weights = random_matrix(96, 64, 4, 0.02F);
  const Matrix x = random_matrix(800, 64, 5, 3);
  const Matrix g = random_matrix(800, 96, 6, 0.5F);
  SiteMoments site(64, std::array<Index, 1>{96}, 0);
  Matrix room;
  site.add(x.view(), g.view(), room);
  const InputNoise noise = site.input_noise();
  const std::set formats{find_format("Q4_0"), find_format("Q5_1"), find_format("Q4_K")};
  const Prediction prediction = predict_losses(
      [&](Index first, MatrixView rows) {
        cpu_device().copy(weights.view().row_range(first, rows.rows), rows);
      },
      {site.of_gradients(0), {}, site.tokens()}, site.columns(), &noise, formats);
  ASSERT_EQ(prediction.losses.size(), 2);  // Q4_K does not fit.
  for (const auto& [format, loss] : prediction.losses) {
    // Damping raises the prediction by a seventh.
    EXPECT_NEAR(
        loss / second_order_loss(weights, rounded(NearestRounding(), *format, weights), x, g), 1.15,
        0.2)
        << format->name;
  }
}

TEST_P(Methods, ACorrectionTakesAwayPartOfWhatIsLinearInTheInput) {
  const Matrix x = random_matrix(900, 70, 1);
  const Matrix map = random_matrix(20, 70, 2);
  Correction correction(70, 20, {});
  correction.note_input(x.view());
  correction.note_wanted(plain_product(x.view(), map.view()).view());
  correction.add(Matrix(900, 20).view());
  // It takes 0.4 of an answer that the ridge has shrunk by a sixth.
  EXPECT_NEAR(relative_error(correction.solve().view(), map.view()), 1 - 0.4 / 1.2, 0.02);
}

TEST(Allocation, SpendsBytesWhereTheySaveMostAndNeverTooMany) {
  const std::vector<std::vector<Offer>> tensors{{{20, 1}, {10, 100}, {15, 99}, {30, 0.5}},
                                                {{10, 4}, {20, 1}, {12, 5}},
                                                {{100, 9}, {101, 8.99}}};
  using Choice = std::vector<std::size_t>;
  EXPECT_EQ(allocate(tensors, 0), (Choice{1, 0, 0}));
  EXPECT_EQ(allocate(tensors, 129), (Choice{2, 0, 1}));
  EXPECT_EQ(allocate(tensors, 130), (Choice{0, 0, 0}));
  EXPECT_EQ(allocate(tensors, 141), (Choice{0, 1, 1}));
  EXPECT_EQ(allocate(tensors, 999), (Choice{3, 1, 1}));
}

}  // namespace
}  // namespace bitmill
