#include "model/engine.h"
#include "model/transforms.h"
#include "pipeline/convert.h"
#include "pipeline/quantizing.h"
#include "pipeline/scheme.h"
#include "support/notices.h"

namespace bitmill {
namespace {

class Folders : public Quantize {
 protected:
  Folders() {
    use(with_rows(128, 192));
    options_.output = outputs_ / "out";
    options_.replace = true;
  }

  QuantizedFile make(const std::string& target, Method method = Method::kRtn) {
    options_.targets = {target};
    options_.method = method;
    return run();
  }

  fs::path converted(const fs::path& source, const std::string& target, const char* name) {
    return convert({{source}, outputs_ / name, target}).path;
  }

  static std::vector<float> matrix_of(const fs::path& model,
                                      const char* name = "blk.0.attn_q.weight") {
    return open_checkpoint({model}).at(name).to_floats();
  }
};

TEST_F(Folders, EverySchemePassesTheClosingCheckAndGainsByCalibration) {
  for (const Scheme& scheme : all_schemes()) {
    const QuantizedFile plain = make(std::string(scheme.name()));
    const QuantizedFile calibrated = make(std::string(scheme.name()), Method::kAuto);
    EXPECT_EQ(plain.verdict.value().fault + calibrated.verdict.value().fault, "") << scheme.name();
    EXPECT_LT(kl_of(calibrated), scheme.bits[0] == 8 ? 0.005 : 1.1 * kl_of(plain)) << scheme.name();
    EXPECT_EQ(open_checkpoint({calibrated.path}).at("blk.0.ffn_up.weight").inputs.bits,
              scheme.inputs.bits);
  }
}

TEST_F(Folders, EveryMethodServesFoldersAndFilesAlike) {
  use(with_rows(64, 96));
  for (const char* target : {"GPTQ", "Q4_1", "IQ4_NL"}) {
    options_.output = outputs_ / target;
    const double plain = kl_of(make(target));
    for (std::size_t method = 0; method < kMethodNames.size(); ++method) {
      EXPECT_LT(kl_of(make(target, static_cast<Method>(method))), 1.5 * plain)
          << target << kMethodNames[method];
    }
  }
}

// Finer than the transforms' own rounding, so a wrong one would stand out.
TEST_F(Folders, TheMethodsTransformsLeaveTheLogitsUnchanged) {
  options_.output = outputs_ / "out.gguf";
  for (const char* family : {"llama", "qwen3", "gemma2", "gpt2", "phi3", "mixtral"}) {
    const TinyModel model = family_member(family);
    use(model, family_weights(model, inputs_ / family));
    for (const Method method :
         {Method::kAwq, Method::kSmoothQuant, Method::kQuaRot, Method::kSpinQuant}) {
      if (method >= Method::kQuaRot && !can_rotate_stream(open_checkpoint(options_.model))) {
        EXPECT_THAT([&] { make("Q8_0", method); }, FailsWith("cannot be rotated"));
        continue;
      }
      const QuantizedFile file = make("Q8_0", method);
      EXPECT_FALSE(file.transforms.empty());
      EXPECT_LT(kl_of(file), 2e-3) << family << name_of(method);
    }
  }
}

TEST_F(Folders, ScalingMendsInputsOfVeryUnequalSize) {
  const TinyModel model = with_rows(128, 128);
  TinyModel::Weights weights = model.weights();
  change(weights, "model.layers.0.post_attention_layernorm.weight",
         [](std::vector<float>& values) { values[5] *= 100; });
  for (const char* reader : {"gate", "up"}) {
    change(weights, fmt::format("model.layers.0.mlp.{}_proj.weight", reader),
           [](std::vector<float>& values) {
             for (std::size_t i = 5; i < values.size(); i += 128) values[i] /= 100;
           });
  }
  use(model, weights);
  EXPECT_LT(kl_of(make("W8A8", Method::kSmoothQuant)), 0.3 * kl_of(make("W8A8")));
  EXPECT_LT(kl_of(make("W8A8", Method::kAuto)), 0.3 * kl_of(make("W8A8")));
  EXPECT_LT(kl_of(make("AWQ", Method::kAwq)), 0.9 * kl_of(make("AWQ")));
}

TEST_F(Folders, EachBitOfGptqOrOfATrellisTakesMostOfTheLossAway) {
  for (const char* target : {"GPTQ", "EXL3"}) {
    double previous = INFINITY;
    for (const int bits : {2, 3, 4, 8}) {
      options_.bits = bits;
      const double kl = kl_of(make(target));
      EXPECT_LT(kl, previous / 2.5) << target << bits;
      previous = kl;
    }
  }
}

TEST_F(Folders, ATrellisBeatsIntegersAndKeepsToItsMeanBits) {
  use(with_rows(128, 256));
  options_.bits = 3;
  const double integers = kl_of(make("GPTQ"));
  EXPECT_LT(kl_of(make("EXL3")), 0.65 * integers);
  options_.bits = 0;
  options_.bits_per_weight = 2.5;
  for (const Method method : {Method::kRtn, Method::kAuto}) {
    const Json config = read_json(make("EXL3", method).path / "config.json");
    EXPECT_THAT(config["quantization_config"]["bits"].get<double>(),
                testing::AllOf(testing::Ge(2.3), testing::Le(2.5)));
  }
}

TEST_F(Folders, EveryFamilyIsWrittenOrRefused) {
  for (const auto& family : family_settings().items()) {
    TinyModel model = family_member(family.key());
    if (model.type == "qwen3_5_text") model.settings["linear_key_head_dim"] = 32;
    use(model, family_weights(model, inputs_ / family.key()));
    const bool has_experts = !runs_without_experts(open_checkpoint(options_.model));
    for (const char* target : {"W8A16", "EXL3"}) {
      options_.bits = 8;
      if (model.type == "gemma4_text" || (has_experts && target[0] == 'E')) {
        EXPECT_THAT([&] { make(target); }, FailsWith("experts"));
      } else {
        EXPECT_LT(kl_of(make(target, Method::kImatrix)), 3e-3) << family.key() << target;
      }
    }
  }
}

TEST_F(Folders, ConversionKeepsEveryValueWhereGridsNest) {
  const fs::path first = make("W4A16").path;
  const fs::path last =
      converted(converted(converted(first, "GPTQ", "a"), "AWQ", "b"), "Q4_0", "c.gguf");
  EXPECT_EQ(matrix_of(last), matrix_of(first));
  EXPECT_EQ(matrix_of(converted(last, "W4A16", "d")), matrix_of(first));
  EXPECT_THAT([&] { converted(options_.model.model, "GPTQ", "e"); },
              FailsWith("floats", "use quantize"));
  EXPECT_THAT([&] { converted(first, "NVFP4A16", "e"); }, FailsWith("INT4_G64", "use quantize"));
  const fs::path with_zero_points = make("AWQ").path;
  EXPECT_EQ(matrix_of(converted(with_zero_points, "W4A16", "f")), matrix_of(with_zero_points));
  EXPECT_THAT([&] { converted(with_zero_points, "Q4_0", "e.gguf"); },
              FailsWith("UINT4_G64", "use quantize"));
}

TEST_F(Folders, AZeroPointOfZeroNeverWraps) {
  const TinyModel model = with_rows(128, 128);
  TinyModel::Weights weights = model.weights();
  change(weights, "model.layers.0.self_attn.q_proj.weight", [](std::vector<float>& values) {
    for (float& value : std::span(values).first(128)) value = std::abs(value);
  });
  use(model, weights);
  const fs::path source = make("AWQ").path;
  const fs::path result = converted(source, "GPTQ", "gptq");
  EXPECT_EQ(read_json(result / "config.json")["quantization_config"]["checkpoint_format"],
            "gptq_v2");
  EXPECT_EQ(matrix_of(result), matrix_of(source));
}

TEST_F(Folders, TinyAndZeroWeightsGiveFiniteScales) {
  const TinyModel model = with_rows(128, 128);
  TinyModel::Weights weights = model.weights();
  change(weights, "model.layers.0.mlp.up_proj.weight", [](std::vector<float>& values) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] *= i < 1024 ? 0 : i < 4096 ? 1e-30F : 1e-8F;
  });
  change(weights, "model.layers.0.self_attn.k_proj.weight",
         [](std::vector<float>& values) { std::ranges::fill(values, 0); });
  use(model, weights);
  for (const Scheme& scheme : all_schemes()) {
    for (const Method method : {Method::kAwq, Method::kGptq}) {
      EXPECT_EQ(make(std::string(scheme.name()), method).verdict.value().fault, "")
          << scheme.name();
    }
  }
}

TEST_F(Folders, MatricesThatARuntimeJoinsShareOneScheme) {
  options_.mix.tensor_types = {"attn_v=BF16"};
  const Json scheme = read_json(make("W4A16").path / "config.json")["quantization_config"];
  EXPECT_THAT(scheme["ignore"].get<std::vector<std::string>>(),
              testing::ElementsAre("lm_head", testing::EndsWith("q_proj"),
                                   testing::EndsWith("k_proj"), testing::EndsWith("v_proj")));
  options_.mix.tensor_types = {};
  std::set<std::vector<float>> global_scales;
  for (const SafeTensor& tensor : read_safetensors_folder(make("NVFP4").path)) {
    const bool is_joined = tensor.name.contains("self_attn") && !tensor.name.contains("o_proj");
    if (is_joined && tensor.name.ends_with("weight_global_scale"))
      global_scales.insert(tensor.to_floats());
  }
  EXPECT_EQ(global_scales.size(), 1);
}

TEST_F(Folders, SaysBeforehandWhichRuntimesAndParallelSizesWillDo) {
  options_.dry_run = true;
  use(with_rows(64, 96));
  EXPECT_THAT(notices_of([&] { make("GPTQ"); }),
              testing::AllOf(testing::HasSubstr("Marlin"), testing::HasSubstr("sizes only: 1.")));
  use({.layers = 1, .width = 1024, .ffn_width = 1024, .heads = 8, .kv_heads = 8});
  EXPECT_EQ(notices_of([&] { make("GPTQ"); }), "");
  options_.bits = 3;
  EXPECT_THAT(notices_of([&] { make("GPTQ"); }), testing::HasSubstr("no kernel"));
}

TEST_F(Folders, RefusesOptionsThatTheTargetHasNoUseFor) {
  options_.group_size = 48;
  EXPECT_THAT([&] { make("GPTQ"); }, FailsWith("--group-size"));
  options_.group_size = 64;
  EXPECT_THAT([&] { make("FP8"); }, FailsWith("--group-size"));
  options_.bits = 3;
  EXPECT_THAT([&] { make("AWQ"); }, FailsWith("--bits"));
  options_.output = outputs_ / "out.gguf";
  EXPECT_THAT([&] { make("GPTQ"); }, FailsWith("out.gguf", "folder"));
  EXPECT_THAT(output_names(), testing::IsEmpty());
}

}  // namespace
}  // namespace bitmill
