#include "kernels/delta_rule.h"

#include <numeric>

#include "support/numeric.h"

namespace bitmill {
namespace {

RUN_ON_EACH_ISA(DeltaRules);

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// One head of the convolution's output, for one token.
std::vector<double> convolved(const DeltaRule& rule, ConstMatrixView inputs, Index token,
                              Index head) {
  std::vector<double> out(rule.head_size);
  double squares = 1e-6;
  for (Index i = 0, col = head * rule.head_size; i < rule.head_size; ++i, ++col) {
    for (Index back = 0; back < rule.taps.rows() && back <= token; ++back) {
      out[i] += inputs[token - back][col] * rule.taps[rule.taps.rows() - 1 - back][col];
    }
    out[i] *= sigmoid(out[i]);
    squares += out[i] * out[i];
  }
  for (double& value : out) value /= head < 2 * rule.key_heads ? std::sqrt(squares) : 1;
  return out;
}

void run_plainly(const DeltaRule& rule, ConstMatrixView inputs, Index head, MatrixView out) {
  const Index size = rule.head_size;
  std::vector columns(size, std::vector<double>(size));
  for (Index token = 0; token < inputs.rows; ++token) {
    const auto query = convolved(rule, inputs, token, head % rule.key_heads);
    const auto key = convolved(rule, inputs, token, rule.key_heads + head % rule.key_heads);
    const auto value = convolved(rule, inputs, token, 2 * rule.key_heads + head);
    const float* gates = inputs[token] + rule.channels() + head * size;
    const float* strength = inputs[token] + rule.channels() + rule.value_width() + head;
    const double step = std::log1p(std::exp(strength[rule.value_heads] + rule.step_biases[head]));
    std::vector<double> answers;
    for (Index j = 0; j < size; ++j) {
      std::vector<double>& column = columns[j];
      for (double& cell : column) cell *= std::exp(rule.decay_rates[head] * step);
      const double miss =
          value[j] - std::inner_product(key.begin(), key.end(), column.begin(), 0.0);
      for (Index i = 0; i < size; ++i) column[i] += sigmoid(*strength) * miss * key[i];
      answers.push_back(std::inner_product(query.begin(), query.end(), column.begin(), 0.0) /
                        std::sqrt(size));
    }
    const double mean_square =
        std::inner_product(answers.begin(), answers.end(), answers.begin(), 0.0) /
        static_cast<double>(size);
    for (Index j = 0; j < size; ++j) {
      out[token][head * size + j] =
          static_cast<float>(answers[j] / std::sqrt(mean_square + rule.norm.epsilon) *
                             rule.norm.weights[j] * gates[j] * sigmoid(gates[j]));
    }
  }
}

TEST_P(DeltaRules, MatchThePlainRecurrenceHoweverTheTextIsCut) {
  for (const Index size : {7, 80}) {
    DeltaRule rule{
        2, 4, size, {}, {-0.1F, -1, -0.01F, -30}, {0, 1, -1, 2}, {Buffer<float>(size), {}, 1e-3F}};
    std::fill_n(rule.norm.weights.data(), size, 1.5F);
    rule.taps = random_matrix(4, rule.channels(), 1);
    Matrix inputs = random_matrix(12, rule.channels() + rule.value_width() + 8, 2);
    Matrix expected(12, rule.value_width());
    for (Index head = 0; head < 4; ++head) run_plainly(rule, inputs.view(), head, expected.view());

    KvCache cache(0, size, 0);
    Matrix actual(12, rule.value_width());
    for (const Segment& part : {Segment{&cache, 0, 2}, {&cache, 2, 1}, {&cache, 3, 9}}) {
      dispatch<DeltaKernels>().run(rule, {&part, 1},
                                   inputs.view().row_range(part.position, part.tokens),
                                   actual.view().row_range(part.position, part.tokens));
    }
    EXPECT_LT(relative_error(actual.view(), expected.view()), 1e-4) << size;
  }
}

}  // namespace
}  // namespace bitmill
