#include "model/backward.h"

#include "support/families.h"
#include "support/numeric.h"
#include "support/support.h"

namespace bitmill {
namespace {

// The loss is a fixed random combination of all the logits.
class BackwardPass : public testing::TestWithParam<std::string> {
 protected:
  BackwardPass() {
    // The second text spans more than one tile of queries.
    for (const Index length : {5, 70, 1}) {
      std::generate_n(std::back_inserter(texts_.emplace_back()), length, [&] { return next_++; });
    }
    for (Index token = 0; token < mix_.rows(); ++token) fill_randomly(mix_.view().row(token));
    const auto note = [&](const std::string& stem, std::span<const float> slopes) {
      slopes_[stem].assign(slopes.begin(), slopes.end());
    };
    const Objective objective{[&](Index first, MatrixView logits) {
                                cpu_device().copy(mix_.view().row_range(first, logits.rows),
                                                  logits);
                              },
                              [&](const Flow& flow) {
                                if (!flow.norm_slopes.empty())
                                  note(flow.projection.norm_name, flow.norm_slopes);
                                std::span<const float> rest = flow.row_slopes;
                                for (const Linear& linear : flow.projection.matrices) {
                                  if (rest.empty()) break;
                                  note(stem_of(linear.name), rest.first(linear.weights.rows()));
                                  rest = rest.subspan(linear.weights.rows());
                                }
                              }};
    Progress progress("Back", 1);
    embedding_gradients_ =
        backpropagate(model_, load_as_stored, texts_, objective, folder_ / "spill", progress);
  }

  void fill_randomly(std::span<float> values) {
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random_); });
  }

  double loss(const Checkpoint& model) const {
    Forward forward(model);
    LayerStream stream(model, forward, texts_);
    Progress progress("Forward", 1);
    for (Index i = 0; i < forward.config().layers; ++i) {
      stream.run(load_layer(model, forward.config(), i, load_as_stored), progress);
    }
    Matrix logits(mix_.rows(), mix_.cols());
    forward.run_head(load_head(model, forward.config(), load_as_stored), stream.states(),
                     logits.view());
    double sum = 0;
    for (Index token = 0; token < logits.rows(); ++token) {
      sum += std::inner_product(logits[token], logits[token] + logits.cols(), mix_[token], 0.0);
    }
    return sum;
  }

  // By central differences, as `move` changes each of the tensors whose names start with `stem`.
  using Move = std::function<float(float value, Index place, Index count, float step)>;
  double measured_slope(const std::string& stem, const Move& move) const {
    constexpr float kStep = 0.01F;
    const auto loss_at = [&](float step) {
      Checkpoint moved = model_;
      for (Tensor& tensor : moved.tensors) {
        if (!tensor.name.starts_with(stem + ".")) continue;
        std::vector<float> values = tensor.to_floats();
        for (Index i = 0; i < std::ssize(values); ++i) {
          values[i] = move(values[i], i, std::ssize(values), step);
        }
        tensor = float_tensor(tensor.name, tensor.shape, values);
      }
      return loss(moved);
    };
    return (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
  }

  TempFolder folder_;
  Checkpoint model_ = open_family(family_member(GetParam()), folder_ / "model");
  std::mt19937 random_{1};
  Token next_ = 0;  // No token comes twice, so that each has its own row of the embedding.
  std::vector<Text> texts_;
  Matrix mix_{76, TinyModel().vocabulary};
  std::map<std::string, std::vector<float>> slopes_;
  Matrix embedding_gradients_;
};

INSTANTIATE_TEST_SUITE_P(Architectures, BackwardPass,
                         testing::Values("llama", "qwen2", "qwen3", "gpt2", "gemma2", "gemma3_text",
                                         "granite", "phi3", "smollm3"),
                         [](const auto& test) { return test.param; });

// Each direction is half the gradient's own and half random, so that neither a wrong size nor a
// missing part can hide.
TEST_P(BackwardPass, TheSlopesOfNormsAndScalesMatchFiniteDifferences) {
  ASSERT_GE(slopes_.size(), 13);
  for (const auto& [stem, slopes] : slopes_) {
    std::vector<float> direction(slopes.size());
    fill_randomly(direction);
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      direction[i] = (direction[i] + std::copysign(1.0F, slopes[i])) / 2;
    }
    const double expected =
        measured_slope(stem, [&](float value, Index i, Index count, float step) {
          return value * (1 + step * direction[i * std::ssize(direction) / count]);
        });
    const double actual = std::inner_product(slopes.begin(), slopes.end(), direction.begin(), 0.0);
    EXPECT_NEAR(actual / expected, 1, 0.02) << stem;
  }
}

TEST_P(BackwardPass, TheGradientOfTheEmbeddingsMatchesFiniteDifferences) {
  if (model_.find(kHeadTensor) == nullptr)
    GTEST_SKIP() << "moving the embedding moves the head too";
  const Index width = embedding_gradients_.cols();
  std::vector<float> direction(embedding_gradients_.rows() * width);
  fill_randomly(direction);
  double actual = 0;
  for (Index i = 0; i < std::ssize(direction); ++i) {
    const float gradient = embedding_gradients_[i / width][i % width];
    direction[i] = (direction[i] + std::copysign(1.0F, gradient)) / 20;
    actual += direction[i] * gradient;
  }
  const double expected =
      measured_slope("token_embd", [&](float value, Index i, Index, float step) {
        return i < std::ssize(direction) ? value + step * direction[i] : value;
      });
  EXPECT_NEAR(actual / expected, 1, 0.02);
}

}  // namespace
}  // namespace bitmill
