#include "model/checkpoint.h"

#include "containers/paths.h"
#include "formats/opaque.h"
#include "model/overrides.h"
#include "support/mock_hub.h"
#include "support/tiny_model.h"

namespace bitmill {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;
using namespace std::string_literals;

class Opening : public testing::Test {
 protected:
  Checkpoint open(const TinyModel& model, const TinyModel::Weights& weights) {
    return open_checkpoint({model.write(folder_ / std::to_string(++count_) / "tiny", weights)});
  }
  Checkpoint open(const TinyModel& model) { return open(model, model.weights()); }
  Checkpoint open_with(std::string_view settings) {
    return open({.layers = 1, .width = 32, .settings = Json::parse(settings)});
  }

  TempFolder folder_;
  int count_ = 0;
};

TEST(Roles, ComeFromNames) {
  EXPECT_THAT(role_of("blk.31.attn_q.weight"), testing::FieldsAre(31, "attn_q"));
  EXPECT_THAT(role_of("output_norm.bias"), testing::FieldsAre(-1, "output_norm"));
  EXPECT_THAT(role_of("blk.0.ssm_a"), testing::FieldsAre(0, "ssm_a"));
  EXPECT_EQ(role_of("blk.-1.a.weight").layer, -1);
  EXPECT_EQ(role_of("blk.7").layer, -1);
}

TEST_F(Opening, LlamaHasItsKeysAndPairedRows) {
  const TinyModel model{.head_size = 8, .biases = true, .shard_size = 50000};
  const Checkpoint checkpoint = open(model);
  const ModelConfig config = read_config(checkpoint);
  EXPECT_THAT((std::vector{config.layers, config.width, config.ffn_width, config.heads,
                           config.kv_heads, config.head_size, config.vocabulary, config.context}),
              ElementsAre(2, 64, 96, 4, 2, 8, 264, 512));
  EXPECT_EQ(config.positions, Positions::kRotateAdjacent);
  EXPECT_EQ(*checkpoint.metadata.find("llama.attention.key_length"), Metadata::Value(8U));
  EXPECT_EQ(checkpoint.metadata.text("general.name"), "tiny");
  EXPECT_EQ(checkpoint.metadata.array<std::string>("tokenizer.ggml.tokens")->size(), 264);

  const auto weights = model.weights();
  const auto stored = weights.at("model.layers.1.self_attn.k_proj.weight").to_floats();
  const auto paired = checkpoint.at("blk.1.attn_k.weight").to_floats();
  EXPECT_EQ(paired[(8 + 3) * 64 + 5], stored[(8 + 4 + 1) * 64 + 5]);
  EXPECT_EQ(checkpoint.at("blk.1.attn_q.bias").to_floats()[1],
            weights.at("model.layers.1.self_attn.q_proj.bias").to_floats()[4]);
}

TEST_F(Opening, QwenKeepsItsRowOrder) {
  for (const TinyModel& model : {TinyModel{.type = "qwen2"}, TinyModel{.type = "qwen3"}}) {
    const Checkpoint checkpoint = open(model);
    EXPECT_EQ(read_config(checkpoint).positions, Positions::kRotateHalves);
    EXPECT_EQ(checkpoint.at("blk.0.attn_q.weight").to_floats(),
              model.weights().at("model.layers.0.self_attn.q_proj.weight").to_floats());
    EXPECT_EQ(checkpoint.tensors.size(), model.weights().size());
  }
}

TEST_F(Opening, Gpt2IsTransposedAndNeedsNeitherPrefixNorMasks) {
  const TinyModel model{.type = "gpt2", .tied = true};
  TinyModel::Weights bare;
  for (const auto& [name, tensor] : model.weights()) bare[name.substr(name.find('.') + 1)] = tensor;
  bare["h.0.attn.bias"] = float_tensor("mask", {1, 1, 1, 1}, std::array{1.0F});
  for (const Checkpoint& checkpoint : {open(model), open(model, bare)}) {
    EXPECT_EQ(read_config(checkpoint).positions, Positions::kLearned);
    EXPECT_EQ(checkpoint.at("blk.1.ffn_up.weight").to_floats()[7 * 64 + 2],
              bare.at("h.1.mlp.c_fc.weight").to_floats()[2 * 96 + 7]);
  }
}

TEST_F(Opening, ATiedHeadIsStoredOnceUnlessItDiffers) {
  const TinyModel tied{.tied = true};
  auto weights = TinyModel().weights();
  EXPECT_NE(open(tied, weights).find("output.weight"), nullptr);
  weights["lm_head.weight"] = weights["model.embed_tokens.weight"];
  EXPECT_EQ(open(tied, weights).find("output.weight"), nullptr);
  weights.erase("model.embed_tokens.weight");
  EXPECT_NE(open(tied, weights).find("token_embd.weight"), nullptr);
  EXPECT_THAT([&] { open({}, tied.weights()); }, FailsWith("lm_head.weight is missing"));
}

TEST_F(Opening, RefusesTensorsThatDoNotFit) {
  auto weights = TinyModel().weights();
  EXPECT_THAT([&] { open({.ffn_width = 32}, weights); },
              FailsWith("model.safetensors", "mlp.gate_proj", "[96, 64]", "[32, 64]"));
  EXPECT_THAT([&] { open({.layers = 1}, weights); }, FailsWith("model.layers.1.", "no place"));
  EXPECT_THAT([&] { open({.layers = 3}, weights); }, FailsWith("model.layers.2.", "missing"));
  EXPECT_THAT([&] { open({.type = "qwen2"}, weights); }, FailsWith("q_proj.bias is missing"));
  const TinyModel predicting{.layers = 3, .settings = {{"num_nextn_predict_layers", 1}}};
  EXPECT_EQ(read_config(open(predicting, weights)).layers, 2);
}

TEST_F(Opening, RefusesToRunIntegersAsWeights) {
  Checkpoint model = open({}, TinyModel().weights());
  std::ranges::find(model.tensors, "blk.0.attn_q.weight", &Tensor::name)->format =
      &kOpaqueFormats[0];
  EXPECT_THAT([&] { read_config(model); }, FailsWith("blk.0.attn_q.weight", "I8"));
}

TEST_F(Opening, RefusesByNameWhatItWouldGetWrong) {
  for (const auto& [settings, named] : std::map<std::string, std::string>{
           {R"({"model_type": "mamba", "architectures": ["MambaLM"]})", "MambaLM"},
           {R"({"quantization_config": {"quant_method": "bitsandbytes"}})", "bitsandbytes"},
           {R"({"hidden_act": "relu"})", "relu"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
           {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic"},
           {R"({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}})", "beta_fast"},
           {R"({"rope_parameters": {"full_attention": {"rope_theta": 5}}})", "full_attention"},
           {R"({"rope_theta": "big"})", "rope_theta"},
           {R"({"model_type": "qwen2", "hidden_size": null})", "hidden_size is missing"},
           {R"({"num_hidden_layers": 1000000})", "number of layers"},
           {R"({"num_attention_heads": 0})", "number of heads"},
           {R"({"num_key_value_heads": 3})", "evenly"},
           {R"({"head_dim": 7})", "even head size"}}) {
    const auto opening = [this, text = settings] { open_with(text); };
    EXPECT_THAT(opening, FailsWith("config.json", named));
  }
}

// The expected values are those of transformers' ROPE_INIT_FUNCTIONS.
TEST_F(Opening, RopeScalingGivesTheReferenceFrequenciesInEitherLayout) {
  const auto check = [&](std::string_view scaling, const std::vector<float>& expected,
                         float magnitude) {
    const Checkpoint older = open_with(fmt::format(R"({{"rope_scaling": {{{}}}}})", scaling));
    const Checkpoint newer = open_with(fmt::format(
        R"({{"rope_theta": null, "rope_parameters": {{"rope_theta": 1000.0, {}}}}})", scaling));
    EXPECT_EQ(older.metadata.entries(), newer.metadata.entries());
    const ModelConfig config = read_config(newer);
    EXPECT_THAT(config.rope_frequencies, Pointwise(FloatNear(1e-6F), expected)) << scaling;
    EXPECT_NEAR(config.rope_magnitude, magnitude, 1e-5) << scaling;
  };
  check(R"("rope_type": "default")", {1, 0.177828F, 0.0316228F, 0.00562341F}, 1);
  check(R"("type": "linear", "factor": 4)", {0.25F, 0.044457F, 0.00790569F, 0.00140585F}, 1);
  check(R"("rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
           "original_max_position_embeddings": 128)",
        {1, 0.158258F, 0.00395285F, 0.000702927F}, 1);
  const std::string yarn =
      R"("rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128)";
  check(yarn, {1, 0.111142F, 0.00790569F, 0.00140585F}, 1.13863F);
  check(yarn + R"(, "attention_factor": 1.5)", {1, 0.111142F, 0.00790569F, 0.00140585F}, 1.5F);
}

TEST_F(Opening, ReadConfigChecksKeysAgainstTensors) {
  const Checkpoint sound = open({});
  const auto reading_with = [&](std::string_view key, Metadata::Value value) {
    Checkpoint changed = sound;
    changed.metadata.set(key, std::move(value));
    return [changed] { read_config(changed); };
  };
  EXPECT_THAT(reading_with("llama.block_count", 3U), FailsWith("tiny", "blk.2.", "missing"));
  EXPECT_THAT(reading_with("llama.block_count", 1U), FailsWith("blk.1.", "no place"));
  EXPECT_THAT(reading_with("llama.block_count", UINT32_MAX), FailsWith("number of layers"));
  EXPECT_THAT(reading_with("llama.attention.head_count_kv", 4U), FailsWith("attn_k", "shape"));
  EXPECT_THAT(reading_with("llama.rope.dimension_count", 8U), FailsWith("rotary"));
  EXPECT_THAT(reading_with("llama.rope.freq_base", NAN), FailsWith("freq_base"));
  EXPECT_THAT(reading_with("llama.rope.scaling.type", "longrope"s), FailsWith("longrope"));
  EXPECT_THAT(reading_with("llama.expert_count", 8U), FailsWith("experts used"));
  EXPECT_THAT(reading_with("general.architecture", "mamba"s), FailsWith("mamba", "qwen3"));
}

TEST_F(Opening, AnyArchitectureMayFuseItsAttention) {
  Checkpoint checkpoint = open({});
  std::erase_if(checkpoint.tensors, [](const Tensor& tensor) {
    return std::ranges::count(std::array{"attn_q", "attn_k", "attn_v"}, role_of(tensor.name).role) >
           0;
  });
  for (const char* name : {"blk.0.attn_qkv.weight", "blk.1.attn_qkv.weight"}) {
    checkpoint.tensors.push_back(float_tensor(name, {64, 128}, std::vector<float>(64 * 128)));
  }
  EXPECT_EQ(read_config(checkpoint).kv_heads, 2);
}

TEST_F(Opening, SaysWhatIsWrongWithAPath) {
  const auto opening = [](const std::string& path) { return [path] { open_checkpoint({path}); }; };
  EXPECT_THAT(opening(folder_ / "typo"), FailsWith("typo: no such file or folder"));
  EXPECT_THAT(opening(folder_.path()), FailsWith("no config.json"));
  EXPECT_THAT(opening(folder_.write("m.safetensors", "")), FailsWith("name the model's folder"));
  folder_.write("m.gguf", "");
  EXPECT_THAT(opening(folder_.path()), FailsWith("m.gguf", "path of that file"));
}

TEST_F(Opening, AnOverrideRescuesAnUnknownPreTokenizer) {
  const auto path = TinyModel().write(folder_ / "odd");
  Json tokenizer = read_json(path / "tokenizer.json");
  tokenizer["pre_tokenizer"] = Json::parse(R"({"type": "Sequence", "pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "\\d\\d|x+"}, "behavior": "Isolated", "invert": false},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})");
  write_json(path / "tokenizer.json", tokenizer);
  EXPECT_THAT([&] { open_checkpoint({path}); }, FailsWith("tokenizer.ggml.pre"));
  const ModelLocation rescued{.model = path, .overrides = {"tokenizer.ggml.pre=str:qwen2"}};
  EXPECT_EQ(open_checkpoint(rescued).metadata.text("tokenizer.ggml.pre"), "qwen2");
  EXPECT_EQ(open_tokenizer_metadata(rescued).text("tokenizer.ggml.pre"), "qwen2");
}

TEST_F(Opening, FromTheHubFetchesWeightsOnlyWhenTheyAreOfUse) {
  MockHub hub;
  const auto path = TinyModel().write(folder_ / "source");
  for (const auto& name : names_in(path)) hub.files[name] = read_file(path / name, 1 << 20);
  EXPECT_NE(open_tokenizer_metadata({"owner/model"}).find("tokenizer.chat_template"), nullptr);
  EXPECT_TRUE(hub.storage.take_requests().empty());
  const Checkpoint checkpoint = open_checkpoint({"owner/model"});
  EXPECT_EQ(checkpoint.name, "model");
  EXPECT_EQ(open_checkpoint({checkpoint.folder}).metadata.entries(), checkpoint.metadata.entries());
  EXPECT_EQ(hub.storage.take_requests().size(), 1);

  hub.commit.assign(40, 'b');
  hub.files["config.json"] = R"({"model_type": "mamba"})";
  hub.files["model.safetensors"] = "other";
  EXPECT_THAT([] { open_checkpoint({"owner/model"}); }, FailsWith("mamba"));
  EXPECT_TRUE(hub.storage.take_requests().empty());
}

TEST(Overrides, KeepTheTypesOfExistingKeys) {
  Metadata metadata;
  metadata.set("small", std::uint8_t{1});
  metadata.set("wide", 1.0);
  metadata.set("list", std::vector<float>{1});
  const auto applying = [&](const std::string& text) {
    return [&metadata, text] { apply_overrides(parse_overrides({&text, 1}), metadata); };
  };
  const auto result = [&](const std::string& text) {
    applying(text)();
    return *metadata.find(text.substr(0, text.find('=')));
  };
  EXPECT_EQ(result("small=int:200"), Metadata::Value(std::uint8_t{200}));
  EXPECT_EQ(result("wide=float:0.5"), Metadata::Value(0.5));
  EXPECT_EQ(result("count=int:7"), Metadata::Value(7U));
  EXPECT_EQ(result("signed=int:-7"), Metadata::Value(-7));
  EXPECT_EQ(result("flag=bool:true"), Metadata::Value(true));
  EXPECT_EQ(result("text=str:a=b:c"), Metadata::Value("a=b:c"s));
  EXPECT_THAT(applying("small=int:256"), FailsWith("small", "out of range"));
  EXPECT_THAT(applying("small=str:a"), FailsWith("small", "wrong type"));
  EXPECT_THAT(applying("list=float:1"), FailsWith("array"));
  for (const char* bad : {"a", "a=1", "=int:1", "a=int:1x", "a=float:nan", "a=bool:1", "a=u8:1",
                          "general.alignment=int:64"}) {
    EXPECT_THAT(applying(bad), FailsWith("--override-kv", bad));
  }
}

}  // namespace
}  // namespace bitmill
