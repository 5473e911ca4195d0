#include "support/families.h"

#include "base/parallel.h"
#include "containers/rearrange.h"
#include "model/backward.h"
#include "model/engine.h"
#include "model/export.h"
#include "model/model_keys.h"
#include "support/numeric.h"
#include "support/support.h"
#include "text/tokenizer.h"

namespace bitmill {
namespace {

class Families : public testing::Test {
 protected:
  ~Families() override { set_thread_count(0); }

  std::filesystem::path fresh_folder() { return folder_ / std::to_string(++count_) / "tiny"; }
  Checkpoint open(const std::string& type, std::string_view changes = "{}") {
    TinyModel model = family_member(type);
    model.settings.update(Json::parse(changes));
    return open_family(model, fresh_folder());
  }

  static std::vector<float> logits_of(const Checkpoint& model) {
    Engine engine(model);
    Sequence sequence(engine.config());
    std::vector<Token> text(50);
    std::iota(text.begin(), text.end(), 0);
    const Feed feed{&sequence, text};
    const std::span<float> logits = engine.advance({&feed, 1}).row(0);
    return {logits.begin(), logits.end()};
  }

  // Puts one tensor in place of several in the first layer, as llama.cpp's converter may.
  static void fuse(Checkpoint& model, const std::string& role,
                   const std::vector<std::string>& parts) {
    const auto name = [](const std::string& part) { return fmt::format("blk.0.{}.weight", part); };
    std::vector<Index> shape = model.at(name(parts[0])).shape;
    shape[1] = 0;
    for (const std::string& part : parts) shape[1] += model.at(name(part)).shape[1];
    std::vector<float> values;
    for (Index expert = 0; expert < (shape.size() > 2 ? shape[2] : 1); ++expert) {
      for (const std::string& part : parts) {
        const Tensor& tensor = model.at(name(part));
        std::ranges::copy(row_range(tensor, expert * tensor.shape[1], tensor.shape[1]).to_floats(),
                          std::back_inserter(values));
      }
    }
    for (const std::string& part : parts) {
      std::erase_if(model.tensors, [&](const Tensor& tensor) { return tensor.name == name(part); });
    }
    model.tensors.push_back(float_tensor(name(role), shape, values));
  }

  static void expect_same_tensors(const Checkpoint& actual, const Checkpoint& expected) {
    EXPECT_EQ(actual.tensors.size(), expected.tensors.size());
    for (const Tensor& tensor : expected.tensors) {
      EXPECT_TRUE(are_identical(actual.at(tensor.name), tensor)) << tensor.name;
    }
  }

  TempFolder folder_;
  int count_ = 0;
};

TEST_F(Families, EachComesBackThroughAFolderWithTheSameLogitsOnAnyThreads) {
  for (const auto& family : family_settings().items()) {
    SCOPED_TRACE(family.key());
    const Checkpoint source = open(family.key());
    StagedOutput output(fresh_folder(), false);
    export_hf_folder(source, float_format(Storage::kF32), output);
    const Checkpoint back = open_checkpoint({output.commit()});
    EXPECT_EQ(back.metadata.entries(), source.metadata.entries());
    set_thread_count(1);
    const std::vector<float> logits = logits_of(source);
    set_thread_count(5);
    EXPECT_EQ(logits_of(source), logits);
    EXPECT_THAT(logits_of(back), testing::Pointwise(testing::FloatNear(0.01F), logits));
  }
}

TEST_F(Families, FusedExpertsAreTheSameAsSeparateOnes) {
  const Checkpoint separate = open("qwen3_moe", R"({"num_hidden_layers": 1})");
  Checkpoint fused = separate;
  fuse(fused, "ffn_gate_up_exps", {"ffn_gate_exps", "ffn_up_exps"});
  EXPECT_THAT(logits_of(fused), testing::Pointwise(testing::FloatNear(1e-4F), logits_of(separate)));
  expect_same_tensors(without_fusions(fused), separate);

  TinyModel tiny = family_member("qwen3_moe");
  tiny.layers = 1;
  TinyModel::Weights weights = family_weights(tiny, fresh_folder());
  TinyModel::Weights lacking = weights;
  lacking.erase("model.layers.0.mlp.experts.2.up_proj.weight");
  EXPECT_THAT([&] { open_checkpoint({tiny.write(fresh_folder(), lacking)}); },
              FailsWith("experts.2.up_proj.weight is missing"));
  std::erase_if(weights, [](const auto& entry) { return entry.first.contains(".experts."); });
  weights["model.layers.0.mlp.experts.gate_up_proj"] = fused.at("blk.0.ffn_gate_up_exps.weight");
  weights["model.layers.0.mlp.experts.down_proj"] = fused.at("blk.0.ffn_down_exps.weight");
  expect_same_tensors(open_checkpoint({tiny.write(fresh_folder(), weights)}), separate);
}

TEST_F(Families, ARecurrentLayerMayFuseItsInputsAndAPredictionLayerIsPassedOver) {
  const Checkpoint plain = open("qwen3_5_text");
  Checkpoint other = plain;
  fuse(other, "attn_qkv_gate", {"attn_qkv", "attn_gate"});
  fuse(other, "ssm_beta_alpha", {"ssm_beta", "ssm_alpha"});
  expect_same_tensors(without_fusions(other), plain);
  other.metadata.set("qwen35.block_count", 3U);
  other.metadata.set("qwen35.nextn_predict_layers", 1U);
  other.tensors.push_back(float_tensor("blk.2.nextn.enorm.weight", {1}, std::array{1.0F}));
  EXPECT_THAT(logits_of(other), testing::Pointwise(testing::FloatNear(1e-4F), logits_of(plain)));
}

TEST_F(Families, Gemma4sChannelMarksArePrinted) {
  const std::filesystem::path path = open("gemma4_text").folder;
  const auto special = [](const char* text) { return Json{{"content", text}, {"special", true}}; };
  write_json(
      path / "tokenizer_config.json",
      {{"added_tokens_decoder", {{"259", special("<|channel>")}, {"260", special("<|turn>")}}}});
  const Tokenizer tokenizer(open_checkpoint({path}).metadata);
  EXPECT_FALSE(tokenizer.is_control(259));
  EXPECT_TRUE(tokenizer.is_control(260));
}

TEST_F(Families, SettingsThatLlamaCppWouldIgnoreAreRefused) {
  for (const auto& [type, changes, named] : std::vector<std::array<std::string, 3>>{
           {"gemma2", R"({"query_pre_attn_scalar": 24})", "query_pre_attn_scalar"},
           {"gemma2", R"({"final_logit_softcapping": 0})", "final_logit_softcapping"},
           {"gemma2", R"({"tie_word_embeddings": false})", "head differs"},
           {"gemma3_text", R"({"layer_types": ["full_attention"]})", "2 layers"},
           {"gemma3_text", R"({"layer_types": ["full_attention", "chunked"]})", "chunked"},
           {"gemma4_text", R"({"num_kv_shared_layers": 1})", "share keys"},
           {"smollm3", R"({"no_rope_layers": [1, 0, 1, 0]})", "no_rope_layers"},
           {"phi3", R"({"rope_scaling": {"long_factor": [1], "short_factor": [1]}})", "2 positive"},
           {"qwen3_moe", R"({"norm_topk_prob": false})", "norm_topk_prob"},
           {"mixtral", R"({"num_experts_per_tok": 13})", "experts used"},
           {"qwen3_5_text", R"({"linear_num_value_heads": 5})", "evenly"},
           {"qwen3_5_text", R"({"linear_value_head_dim": 8})", "linear_value_head_dim"}}) {
    const auto opening = [this, family = type, text = changes] { open(family, text); };
    EXPECT_THAT(opening, FailsWith(named));
  }
}

TEST_F(Families, AnyValueOfASizeKeyGivesAnErrorOrAModelThatRuns) {
  for (const char* type : {"gemma4_text", "qwen3_5_text", "phi3", "qwen3_moe"}) {
    const Checkpoint sound = open(type);
    int refusals = 0;
    for (const auto& [key, value] : sound.metadata.entries()) {
      if (!std::holds_alternative<std::uint32_t>(value) || key.starts_with("tokenizer.")) continue;
      for (const std::int64_t size :
           {std::int64_t{-1}, std::int64_t{0}, std::int64_t{1}, INT64_MAX, INT64_MIN}) {
        Checkpoint changed = sound;
        changed.metadata.set(key, size);
        try {
          logits_of(changed);
        } catch (const Error&) {
          ++refusals;
        }
      }
    }
    EXPECT_GT(refusals, 40) << type;
  }
}

TEST_F(Families, WhatCannotBeDoneWithEachIsKnown) {
  for (const char* type : {"gemma2", "granite", "phi3", "smollm3"}) {
    EXPECT_TRUE(can_backpropagate(open(type))) << type;
  }
  for (const char* type : {"gemma4_text", "mixtral", "qwen3_5_text"})
    EXPECT_FALSE(can_backpropagate(open(type))) << type;
  EXPECT_FALSE(runs_without_experts(open("mixtral")));
}

}  // namespace
}  // namespace bitmill
