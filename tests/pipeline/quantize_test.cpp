#include "pipeline/quantize.h"

#include "containers/gguf.h"
#include "containers/rearrange.h"
#include "model/transforms.h"
#include "pipeline/importance.h"
#include "pipeline/quantizing.h"
#include "pipeline/smallest.h"

namespace bitmill {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Le;

constexpr std::array kMethods{Method::kRtn, Method::kImatrix, Method::kGptq, Method::kAuto};

TEST_F(Quantize, EveryPresetPassesTheClosingCheck) {
  options_.targets.clear();
  for (const Preset& preset : all_presets()) options_.targets.emplace_back(preset.name);
  options_.calibration.tokens = 128;
  const QuantizeResult result = quantize(options_);
  ASSERT_EQ(result.files.size(), all_presets().size());
  for (const QuantizedFile& file : result.files) {
    EXPECT_EQ(file.verdict.value().fault, "") << file.target;
    EXPECT_EQ(file.bytes, static_cast<Index>(fs::file_size(file.path))) << file.target;
    EXPECT_EQ(open_checkpoint({file.path}).metadata.integer("general.file_type"),
              find_preset(file.target).file_type);
  }
}

TEST_F(Quantize, EveryMethodLosesLessWithMoreBitsOnRowsOfAnyLength) {
  struct Case {
    Index width;
    Index ffn_width;
    std::string_view up_type;
    std::string_view down_type;
  };
  options_.targets = {"Q3_K_S", "Q5_K_S", "Q8_0"};
  options_.mix.stock = true;
  options_.replace = true;
  for (const Case& rows : {Case{256, 256, "Q3_K", "Q3_K"}, Case{96, 172, "Q4_0", "F16"}}) {
    use(with_rows(rows.width, rows.ffn_width));
    for (const Method method : kMethods) {
      SCOPED_TRACE(fmt::format("width {}, method {}", rows.width, static_cast<int>(method)));
      options_.method = method;
      const std::vector<QuantizedFile> files = quantize(options_).files;
      EXPECT_THAT(files[0].types_by_role.at("ffn_up"), ElementsAre(rows.up_type));
      EXPECT_THAT(files[0].types_by_role.at("ffn_down"), ElementsAre(rows.down_type));
      EXPECT_LT(kl_of(files[0]), 0.15);
      EXPECT_LT(kl_of(files[1]), kl_of(files[0]) / 2);
      EXPECT_LT(kl_of(files[2]), kl_of(files[1]) / 2);
    }
  }
}

TEST_F(Quantize, ErrorFeedbackLosesLessThanPlainRounding) {
  options_.targets = {"Q3_K_S"};
  options_.calibration.tokens = 1024;
  options_.replace = true;
  const double calibrated = kl_of(run());
  options_.effort = Effort::kNone;
  EXPECT_LT(calibrated, 0.7 * kl_of(run()));
}

TEST_F(Quantize, ChosenTypesFavourWhatMattersAndLoseLessInNoMoreBytes) {
  // Attention adds next to nothing to the stream.
  const TinyModel model = with_rows(256, 256);
  TinyModel::Weights weights = model.weights();
  change(weights, "model.layers.0.self_attn.o_proj.weight", [](std::vector<float>& values) {
    for (float& value : values) value /= 50;
  });
  use(model, weights);
  options_.targets = {"Q4_K_S", "Q4_0"};
  options_.replace = true;
  const std::vector<QuantizedFile> chosen = quantize(options_).files;
  options_.mix.stock = true;
  const std::vector<QuantizedFile> stock = quantize(options_).files;
  EXPECT_LE(chosen[0].bytes, stock[0].bytes);
  EXPECT_LT(kl_of(chosen[0]), 0.8 * kl_of(stock[0]));
  EXPECT_LT(chosen[0].by_role.at("attn_q").bytes, stock[0].by_role.at("attn_q").bytes);
  EXPECT_EQ(chosen[1].types_by_role, stock[1].types_by_role);
  EXPECT_TRUE(chosen[1].recipe_path.empty());
}

TEST_F(Quantize, ASizeIsNearlyFilledAndNeverExceeded) {
  options_.check = false;
  options_.replace = true;
  for (const Effort effort : {Effort::kNone, Effort::kDefault}) {
    options_.effort = effort;
    options_.size = 260'000;
    const QuantizedFile file = run();
    EXPECT_EQ(file.path.filename(), "tiny-260KB.gguf");
    EXPECT_THAT(fs::file_size(file.path), AllOf(Le(260'000), Gt(245'000)));
    options_.size = 0;
    options_.bits_per_weight = 4.9;
    EXPECT_THAT(run().total.bits_per_weight(), AllOf(Le(4.9), Gt(4.7)));
  }
  options_.size = 50'000;
  EXPECT_THAT([&] { run(); }, FailsWith("as small as 50KB", "the least is"));
}

TEST_F(Quantize, ARecipeReplaysToTheSameBytesAndMayBeEdited) {
  use(with_rows(224, 96));
  options_.fold = true;
  options_.check = false;
  options_.bits_per_weight = 4.2;  // Only padding allows that.
  options_.output = outputs_ / "out.gguf";
  const std::string first = run_for_bytes();
  options_.bits_per_weight = 0;
  options_.recipe = outputs_ / "out.recipe.json";
  EXPECT_TRUE(run_for_bytes() == first);

  Json recipe = read_json(options_.recipe);
  const auto run_with = [&](const Json& patch) {
    Json edited = recipe;
    edited.merge_patch(patch);
    write_json(options_.recipe, edited);
    return run();
  };
  const auto type = [](const char* tensor, const char* name) {
    return Json{{"tensors", {{tensor, name}}}};
  };
  EXPECT_THAT(run_with(type("blk.0.ffn_up.weight", "q8_0")).types_by_role.at("ffn_up"),
              ElementsAre("Q8_0"));
  EXPECT_THAT([&] { run_with({{"version", 2}}); }, FailsWith("out.recipe.json", "version is 2"));
  EXPECT_THAT([&] { run_with(type("blk.7.ffn_up.weight", "Q8_0")); },
              FailsWith("out.recipe.json", "blk.7.ffn_up.weight is no tensor"));
  EXPECT_THAT([&] { run_with(type("blk.0.attn_output.weight", "Q4_K")); },
              FailsWith("out.recipe.json", "rows of 224"));
  options_.fold = false;
  EXPECT_THAT([&] { run_with(Json::object()); }, FailsWith("out.recipe.json", "needs --fold"));
}

TEST_F(Quantize, AnEditedRecipeIsNotOverwritten) {
  options_.check = false;
  options_.output = outputs_ / "out.gguf";
  const fs::path edited = outputs_.write("out.recipe.json", "precious");
  EXPECT_EQ(run().recipe_path, outputs_ / "out.recipe-2.json");
  EXPECT_EQ(bytes_of(edited), "precious");
}

TEST_F(Quantize, FoldingAndRotatingMendColumnsOfVeryUnequalSize) {
  const TinyModel model = with_rows(256, 256);
  TinyModel::Weights weights = model.weights();
  // Every eighth neuron is made tiny, and is read by weights that are as much larger.
  for (const auto& [name, stride, factor] :
       {std::tuple{"up", 256, 0.05F}, std::tuple{"down", 1, 20.0F}}) {
    change(weights, fmt::format("model.layers.0.mlp.{}_proj.weight", name),
           [stride = stride, factor = factor](std::vector<float>& values) {
             for (std::size_t i = 0; i < values.size(); ++i)
               values[i] *= i / stride % 8 == 0 ? factor : 1;
           });
  }
  use(model, weights);
  options_.targets = {"Q4_0"};
  options_.replace = true;
  const double plain = kl_of(run());
  options_.fold = true;
  const QuantizedFile folded = run();
  EXPECT_THAT(folded.transforms, testing::Contains("scaling"));
  EXPECT_LT(kl_of(folded), 0.7 * plain);
  options_.rotate = true;
  const QuantizedFile rotated = run();
  EXPECT_EQ(transforms_of(open_checkpoint({rotated.path}).metadata).back(), kRunTimeRotation);
  EXPECT_LT(kl_of(rotated), 0.7 * plain);
}

TEST_F(Quantize, TuningMendsAWrongNormOnTextThatItHasNotSeen) {
  use(with_rows(32, 32));
  options_.effort = Effort::kNone;
  options_.targets = {"Q8_0"};
  const Checkpoint original = open_checkpoint(options_.model);
  Checkpoint spoiled = open_checkpoint({run().path});
  Tensor& norm = *std::ranges::find(spoiled.tensors, "output_norm.weight", &Tensor::name);
  norm = rebased(norm, {}, {.factors = std::vector(32, 1.02F)});
  const Corpus corpus(original, 32);
  const auto kl = [&] {
    return check_outputs(std::array<const Checkpoint*, 1>{&spoiled}, original,
                         {corpus.check(16, 32)})[0]
        .divergence.kl.mean;
  };
  const double before = kl();
  const Tuning tuning = tune(original, corpus.built_in(12000), spoiled, outputs_ / "scratch");
  EXPECT_LT(tuning.after, tuning.before);
  EXPECT_LT(kl(), 0.9 * before);
}

TEST_F(Quantize, WeightsTrainedOntoQ40sGridComeBackExactly) {
  const TinyModel model = with_rows(64, 96);
  TinyModel::Weights weights = model.weights();
  const std::string name = "model.layers.0.mlp.down_proj.weight";
  change(weights, name, [](std::vector<float>& values) {
    std::mt19937 random(1);
    for (std::size_t i = 0; i < values.size(); ++i) {
      // Blocks reach anywhere from one level to all sixteen.
      const auto levels = static_cast<int>(i / 32 % 16 + 1);
      const float scale = Half::from(static_cast<float>(i / 32 % 7 + 1) * 0.0031F).value();
      const int level = static_cast<int>(random() % levels) - levels / 2;
      values[i] = scale * static_cast<float>(level);
    }
  });
  use(model, weights);
  options_.targets = {"Q4_0"};
  const Checkpoint result = open_checkpoint({run().path});
  EXPECT_EQ(result.at("blk.0.ffn_down.weight").format->name, "Q4_0");
  EXPECT_EQ(result.at("blk.0.ffn_down.weight").to_floats(), weights.at(name).to_floats());
}

TEST_F(Quantize, AnExpertThatCalibrationNeverReachesGetsPlainRounding) {
  TinyModel model = family_member("mixtral");
  model.settings["num_experts_per_tok"] = 1;
  use(model, family_weights(model, inputs_ / "scratch"));
  options_.targets = {"Q4_0"};
  options_.check = false;
  options_.calibration.tokens = 8;  // Too few for its twelve experts.
  const auto experts = [&](Effort effort, const char* name) {
    options_.effort = effort;
    options_.output = outputs_ / name;
    return unstacked(open_checkpoint({run().path}).at("blk.0.ffn_up_exps.weight"));
  };
  const std::vector<Tensor> plain = experts(Effort::kNone, "plain.gguf");
  const std::vector<Tensor> calibrated = experts(Effort::kDefault, "calibrated.gguf");
  Index same = 0;
  for (std::size_t i = 0; i < plain.size(); ++i)
    same += bytes_of(plain[i]) == bytes_of(calibrated[i]) ? 1 : 0;
  EXPECT_THAT(same, AllOf(Gt(3), Le(11)));
}

TEST_F(Quantize, TheBytesAreTheSameForAnyNumberOfThreads) {
  for (const Method method : kMethods) {
    options_.method = method;
    set_thread_count(1);
    const std::string alone = run_for_bytes();
    set_thread_count(3);
    EXPECT_TRUE(run_for_bytes() == alone) << static_cast<int>(method);
  }
}

TEST_F(Quantize, TheBytesAreTheSameHoweverTheCalibrationFileWasSaved) {
  const auto bytes_with = [&](std::string_view text) {
    options_.calibration.files = {inputs_.write("text.txt", text)};
    return run_for_bytes();
  };
  const std::string plain = bytes_with("One line,\nand another.\n");
  EXPECT_TRUE(bytes_with("\xEF\xBB\xBFOne line,\r\nand another.\r\n") == plain);
  EXPECT_FALSE(bytes_with("One line, and another.\n") == plain);
}

TEST_F(Quantize, NamesTheShardTensorAndPositionOfANaNAndLeavesNothing) {
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  TinyModel model = with_rows(256, 96);
  model.shard_size = 1;
  TinyModel::Weights weights = model.weights();
  change(weights, name, [](std::vector<float>& values) { values[37 * 256 + 201] = NAN; });
  use(model, weights);
  const std::string shard =
      read_json(inputs_ / "tiny/model.safetensors.index.json")["weight_map"][name];
  for (const Method method : kMethods) {
    options_.method = method;
    EXPECT_THAT([&] { run(); }, FailsWith(shard, name, "row 37", "column 201", "NaN"));
    EXPECT_THAT(output_names(), IsEmpty());
  }
}

TEST_F(Quantize, CopiesATensorThatIsPinnedToItsOwnType) {
  options_.targets = {"Q5_K_S"};
  options_.mix.stock = true;
  options_.model = {run().path};
  options_.targets = {"Q3_K_S"};
  options_.mix.tensor_types = {"ffn_up=Q5_K"};
  const Checkpoint before = open_checkpoint(options_.model);
  const Checkpoint after = open_checkpoint({run().path});
  const std::string pinned = "blk.0.ffn_up.weight";
  EXPECT_TRUE(bytes_of(after.at(pinned)) == bytes_of(before.at(pinned)));
  EXPECT_EQ(after.at("blk.0.ffn_gate.weight").format->name, "Q3_K");
}

TEST_F(Quantize, RefusesATensorTypeThatMatchesNothing) {
  options_.mix.tensor_types = {"ffn_sideways=Q8_0"};
  EXPECT_THAT([&] { run(); }, FailsWith("ffn_sideways", "matches no tensor"));
  EXPECT_THAT(output_names(), IsEmpty());
}

TEST_F(Quantize, ReplacesAnOutputOnlyWhenAskedAndNeverItsSource) {
  options_.effort = Effort::kNone;
  options_.output = outputs_.write("out.gguf", "precious");
  EXPECT_THAT([&] { run(); }, FailsWith("out.gguf", "already exists"));
  EXPECT_EQ(bytes_of(options_.output), "precious");

  const std::string written = run_for_bytes();
  EXPECT_TRUE(written.starts_with("GGUF"));
  options_.model = {options_.output};
  EXPECT_THAT([&] { run(); }, FailsWith("out.gguf", "its own source"));
  EXPECT_TRUE(bytes_of(options_.output) == written);
  EXPECT_THAT(output_names(), ElementsAre("out.gguf"));
}

TEST_F(Quantize, KeepsOnlyTheSmallestFileThatMeetsAKl) {
  use(with_rows(32, 32));
  options_.effort = Effort::kNone;
  options_.targets = {"Q8_0", "Q4_0", "Q5_1"};
  EXPECT_THAT([&] { quantize_to_kl(options_, 0); }, FailsWith("no target meets", "Q8_0"));
  EXPECT_TRUE(fs::is_empty(outputs_.path()));

  const QuantizedFile coarse = quantize_to_kl(options_, 1).files.at(0);
  EXPECT_EQ(coarse.target, "Q4_0");
  EXPECT_THAT([&] { quantize_to_kl(options_, 1); }, FailsWith("already exists"));
  fs::remove(coarse.path);

  const QuantizedFile finer = quantize_to_kl(options_, 0.99 * kl_of(coarse)).files.at(0);
  EXPECT_EQ(finer.target, "Q5_1");
  EXPECT_LT(kl_of(finer), 0.99 * kl_of(coarse));
  EXPECT_EQ(fs::file_size(finer.path), finer.bytes);
  EXPECT_EQ(std::distance(fs::directory_iterator(outputs_.path()), {}), 1);
}

TEST_F(Quantize, KeepsNonsenseUnderAnotherName) {
  // With logits this far apart, any change of the top token costs many nats.
  const TinyModel model = with_rows(256, 96);
  TinyModel::Weights weights = model.weights();
  change(weights, "lm_head.weight", [](std::vector<float>& values) {
    for (float& value : values) value *= 100;
  });
  use(model, weights);
  options_.effort = Effort::kNone;
  options_.output = outputs_ / "out.gguf";
  const QuantizedFile file = run();
  EXPECT_THAT(file.verdict.value().fault, HasSubstr("KL"));
  EXPECT_EQ(file.path, outputs_ / "out.gguf.rejected");
  EXPECT_THAT(output_names(), ElementsAre("out.gguf.rejected"));

  options_.check = false;
  EXPECT_EQ(run().path, options_.output);
}

TEST_F(Quantize, UsesAnImatrixOfItsOwnModelAndRefusesAnother) {
  ImatrixOptions imatrix;
  imatrix.model = options_.model;
  imatrix.output = options_.imatrix = inputs_ / "importance.gguf";
  imatrix.calibration = options_.calibration;
  make_imatrix(imatrix);
  const QuantizedFile file = run();
  EXPECT_EQ(file.method, "importance-weighted rounding");
  EXPECT_EQ(file.calibration_tokens, 0);

  fs::remove(file.path);
  use(with_rows(96, 96));
  EXPECT_THAT([&] { run(); }, FailsWith("importance.gguf", "another model"));
  EXPECT_THAT(output_names(), IsEmpty());
}

}  // namespace
}  // namespace bitmill
