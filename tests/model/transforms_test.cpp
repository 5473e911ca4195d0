#include "model/transforms.h"

#include <numeric>

#include "model/engine.h"
#include "support/numeric.h"
#include "support/support.h"
#include "support/tiny_model.h"

namespace bitmill {
namespace {

class Transforms : public testing::TestWithParam<TinyModel> {
 protected:
  static Matrix logits_of(const Checkpoint& model) {
    Engine engine(model);
    Sequence sequence(engine.config());
    const std::vector<Token> tokens{3, 200, 41, 41, 7, 99, 150};
    const Feed feed{&sequence, tokens, std::ssize(tokens)};
    return transpose(engine.advance({&feed, 1}));
  }

  // A transform that did nothing would pass too, so `tensor` must have changed.
  void expect_same_logits(const Checkpoint& changed, const std::string& tensor) const {
    EXPECT_LT(relative_error(logits_of(changed).view(), logits_of(model_).view()), 2e-3);
    EXPECT_NE(changed.at(tensor).to_floats(), model_.at(tensor).to_floats());
    EXPECT_FALSE(transforms_of(changed.metadata).empty());
  }

  bool is_gpt2() const { return GetParam().type == "gpt2"; }

  TempFolder folder_;
  Checkpoint model_ = open_checkpoint({GetParam().write(folder_ / "model")});
};

// A large epsilon shows whether padding has allowed for it.
INSTANTIATE_TEST_SUITE_P(
    Architectures, Transforms,
    testing::Values(
        TinyModel{.type = "llama", .width = 192, .head_size = 16, .tied = true, .biases = true},
        TinyModel{.type = "qwen2"},
        TinyModel{.type = "qwen3", .settings = {{"rms_norm_eps", 0.01}}},
        TinyModel{.type = "gpt2", .tied = true}),
    [](const auto& test) { return test.param.type; });

TEST_P(Transforms, ScalingKeepsTheLogits) {
  std::vector<LocalTransform> scalings;
  for (const ScalableInput& input : scalable_inputs(model_)) {
    std::vector<float> scales(model_.at(input.maker + ".weight").shape.back(), 1);
    for (const Index channel : input.channels)
      scales[channel] = 0.3F + static_cast<float>(channel % 7);
    scalings.push_back(scale_input(input, scales));
  }
  expect_same_logits(transformed(model_, scalings, "scaling"), "blk.1.attn_output.weight");
}

TEST_P(Transforms, PermutationKeepsTheLogits) {
  std::vector<Index> order(GetParam().ffn_width);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  expect_same_logits(transformed(model_, std::array{reorder_neurons(model_, 1, order)}, "order"),
                     "blk.1.ffn_down.weight");
}

TEST_P(Transforms, PaddingKeepsTheLogits) {
  const Checkpoint changed = padded(model_);
  expect_same_logits(changed, "blk.0.ffn_down.weight");
  EXPECT_EQ(changed.at("blk.0.ffn_down.weight").cols(), 256);
  EXPECT_FALSE(can_pad(changed));
}

TEST_P(Transforms, RotationsFoldedIntoTheWeightsKeepTheLogits) {
  ASSERT_EQ(can_rotate_stream(model_), !is_gpt2());
  if (is_gpt2()) return;
  expect_same_logits(transformed(model_, std::array{rotate_values(model_, 0)}, "values"),
                     "blk.0.attn_v.weight");
  expect_same_logits(with_rotated_stream(model_), "blk.0.ffn_down.weight");
  expect_same_logits(with_rotated_stream(padded(model_)), "token_embd.weight");
}

TEST_P(Transforms, RotationAtRunTimeKeepsTheLogitsOrIsRefused) {
  if (GetParam().type != "llama" && GetParam().type != "qwen3") {
    EXPECT_THAT([&] { with_rotated_inputs(model_); }, FailsWith("--rotate", GetParam().type));
    return;
  }
  Checkpoint changed = with_rotated_inputs(model_);
  expect_same_logits(changed, "blk.0.attn_q.weight");
  changed.metadata.set("prism.hadamard.block_size", std::uint32_t{48});
  EXPECT_THAT([&] { logits_of(changed); }, FailsWith("block_size is 48"));
}

}  // namespace
}  // namespace bitmill
