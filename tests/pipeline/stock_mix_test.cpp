#include "model/architecture.h"
#include "pipeline/composition.h"
#include "pipeline/plan.h"
#include "support/support.h"

namespace bitmill {
namespace {

// Shapes without values, which is all that a plan reads.
Checkpoint llama_3_1_8b() {
  ModelConfig sizes;
  sizes.layers = 32;
  sizes.width = 4096;
  sizes.ffn_width = 14336;
  sizes.heads = 32;
  sizes.kv_heads = 8;
  sizes.head_size = 128;
  sizes.vocabulary = 128256;
  Checkpoint model;
  model.metadata.set("general.architecture", std::string("llama"));
  model.metadata.set("llama.block_count", std::uint32_t{32});
  model.metadata.set("llama.attention.head_count", std::uint32_t{32});
  model.metadata.set("llama.attention.head_count_kv", std::uint32_t{8});
  for (const TensorRule& rule : tensor_rules(*find_architecture("llama"), sizes)) {
    if (rule.name.ends_with(".bias")) continue;
    const Storage storage = rule.shape.size() == 1 ? Storage::kF32 : Storage::kBF16;
    model.tensors.push_back({{rule.name, rule.shape, &float_format(storage)}, nullptr});
  }
  return model;
}

Plan plan_for(const Checkpoint& model, std::string_view preset, const MixOptions& mix = {}) {
  return make_plan(model, find_preset(preset), mix, false);
}

std::map<std::string, std::string_view> types_of(const Plan& plan) {
  std::map<std::string, std::string_view> types;
  for (const TensorInfo& tensor : plan.tensors) types[tensor.name] = tensor.format->name;
  return types;
}

TEST(StockMix, Q3KMOfLlama8BHasItsPublishedSize) {
  Share total;
  for (const TensorInfo& tensor : plan_for(llama_3_1_8b(), "Q3_K_M").tensors) total.add(tensor);
  EXPECT_EQ(total.weights, 8'030'261'312);
  EXPECT_NEAR(total.bits_per_weight(), 3.996, 0.0005);
  EXPECT_NEAR(static_cast<double>(total.bytes) / (1 << 20), 3825, 0.5);
}

TEST(StockMix, FollowsLayerNumbersAndNotTheOrderOfTheFile) {
  Checkpoint reversed = llama_3_1_8b();
  std::reverse(reversed.tensors.begin(), reversed.tensors.end());
  EXPECT_EQ(types_of(plan_for(reversed, "Q3_K_M")), types_of(plan_for(llama_3_1_8b(), "Q3_K_M")));
}

TEST(StockMix, ATensorTypeBeatsItEvenWithTheBaseType) {
  auto expected = types_of(plan_for(llama_3_1_8b(), "Q3_K_M"));
  ASSERT_EQ(expected["blk.0.attn_v.weight"], "Q5_K");
  expected["blk.0.attn_v.weight"] = "Q3_K";
  expected["blk.1.attn_v.weight"] = "Q8_0";
  const MixOptions mix{.tensor_types = {R"(blk\.0\.attn_v=q3_k)", R"(blk\.[01]\.attn_v=Q8_0)"}};
  EXPECT_EQ(types_of(plan_for(llama_3_1_8b(), "Q3_K_M", mix)), expected);
}

TEST(StockMix, NormsStayF32WhateverIsAsked) {
  const auto types = types_of(plan_for(llama_3_1_8b(), "Q4_K_M", {.tensor_types = {".=Q4_0"}}));
  EXPECT_EQ(types.at("blk.5.attn_norm.weight"), "F32");
  EXPECT_EQ(types.at("blk.5.attn_q.weight"), "Q4_0");
}

}  // namespace
}  // namespace bitmill
