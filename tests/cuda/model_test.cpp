#include "cuda/devices.h"
#include "methods/correction.h"
#include "model/backward.h"
#include "model/engine.h"
#include "pipeline/evaluate.h"
#include "pipeline/quantize.h"
#include "support/families.h"
#include "support/support.h"

namespace bitmill {
namespace {

class GpuModels : public OnEachGpu {
 protected:
  std::filesystem::path quantized(const TinyModel& model, QuantizeOptions options) {
    const std::string name = std::to_string(files_++);
    options.model = {model.write(folder_ / name)};
    options.output = folder_ / (name + ".gguf");
    options.check = false;
    return quantize(options).files[0].path;
  }

  TempFolder folder_;
  int files_ = 0;
};

RUN_ON_EACH_GPU(GpuModels);

// The logits of two texts after a prompt, and then after each of a few more tokens.
Matrix converse(const Checkpoint& model, Index prompt, Index steps) {
  Engine engine(model, load_as_floats);
  std::array sequences{Sequence(engine.config()), Sequence(engine.config())};
  std::vector<Token> tokens(prompt + 2 * steps);
  std::ranges::generate(tokens, [random = std::mt19937(1)]() mutable { return random() % 256; });
  Matrix logits(2 * steps, engine.config().vocabulary);
  for (Index step = 0; step < steps; ++step) {
    const std::array feeds{
        Feed{&sequences[0], std::span(tokens).subspan(step, step == 0 ? prompt : 1)},
        Feed{&sequences[1], std::span(tokens).subspan(prompt + step, 1)}};
    cpu_device().copy(engine.advance(feeds), logits.view().row_range(2 * step, 2));
  }
  return logits;
}

TEST_P(GpuModels, AFamilyIsRefusedOrGivesTheProcessorsLogits) {
  for (const auto& family : family_settings().items()) {
    const Checkpoint model = open_family(family_member(family.key()), folder_ / family.key());
    const auto run = [&] { return converse(model, 5, 2); };
    if (family.key() == "smollm3") {
      EXPECT_LT(worst_row_error(on_gpu(run), run()), 1e-2);
    } else {
      EXPECT_THAT([&] { on_gpu(run); }, FailsWith("--device cpu")) << family.key();
    }
  }
}

TEST_P(GpuModels, EachArchitectureGivesTheProcessorsLogits) {
  for (const std::string type : {"llama", "qwen2", "qwen3", "gpt2"}) {
    // Two layers, since the last finishes only a few tokens. Qwen3's heads fill a block.
    const TinyModel tiny{.type = type,
                         .layers = few_cases() ? 2 : 20,
                         .head_size = type == "qwen3" ? 64 : 0,
                         .context = 1024};
    QuantizeOptions options;
    options.targets = {"Q4_0"};
    options.effort = Effort::kNone;
    const Checkpoint model = open_checkpoint({quantized(tiny, options)});
    for (const Index prompt : few_cases() ? std::vector{9} : std::vector{3, 40, 600}) {
      const auto run = [&] { return converse(model, prompt, few_cases() ? 2 : 30); };
      const Matrix logits = on_gpu(run);
      EXPECT_LT(worst_row_error(logits, run()), 1e-2) << type << " after " << prompt;
      EXPECT_EQ(worst_row_error(on_gpu(run), logits), 0) << "from run to run";
    }
  }
}

TEST_P(GpuModels, InputsAreRotatedAsOnTheProcessor) {
  QuantizeOptions options;
  options.targets = {"Q4_0"};
  options.effort = Effort::kNone;
  options.rotate = true;
  const Checkpoint model =
      open_checkpoint({quantized({.layers = 1, .ffn_width = 128, .tied = true}, options)});
  const auto run = [&] { return converse(model, 5, 2); };
  EXPECT_LT(worst_row_error(on_gpu(run), run()), 1e-2);
}

TEST_P(GpuModels, GradientsAreTheProcessors) {
  for (const std::string type : {"qwen2", "gpt2"}) {
    const TinyModel tiny{.type = type, .layers = 2, .context = 1024};
    const Checkpoint model = open_checkpoint({tiny.write(folder_ / type)});
    std::vector<Text> texts(2, Text(few_cases() ? 5 : 600));
    for (Text& text : texts) std::ranges::generate(text, [&] { return files_++ * 7 % 256; });
    const auto run = [&] {
      Progress progress("Back", 1);
      // The loss is half the sum of the squared logits.
      const Objective objective{[](Index, MatrixView) {}, [](const Flow&) {}};
      return backpropagate(model, load_as_stored, texts, objective, folder_ / "spill", progress);
    };
    EXPECT_LT(worst_row_error(on_gpu(run), run()), 3e-2) << type;
  }
}

TEST_P(GpuModels, ACorrectionIsTheProcessors) {
  const Matrix input = random_matrix(200, 48, 1);
  const Matrix wanted = random_matrix(200, 32, 2);
  const Matrix reached = random_matrix(200, 32, 3);
  std::vector<float> weights(200);
  std::iota(weights.begin(), weights.end(), 1.0F);
  const auto run = [&] {
    Device& device = active_device();
    Matrix room(device);
    Correction correction(48, 32, weights);
    correction.note_input(device.place(input.view(), room));
    correction.note_wanted(device.place(wanted.view(), room));
    correction.add(device.place(reached.view(), room));
    return correction.solve();
  };
  EXPECT_LT(worst_row_error(on_gpu(run), run()), 2e-2);
}

// Rounding is chaotic, so the two files differ; what they lose must not.
TEST_P(GpuModels, QuantizingAndEvaluatingLoseWhatTheyDoOnTheProcessor) {
  const TinyModel tiny{.layers = 1,
                       .width = few_cases() ? 32 : 256,
                       .ffn_width = few_cases() ? 96 : 512,
                       .storage = Storage::kBF16};
  const auto loss = [&](const std::filesystem::path& path) {
    const Checkpoint model = open_checkpoint({path});
    const Checkpoint original = open_checkpoint({path.parent_path() / path.stem()});
    ModelPredictor reference = as_original(original);
    const EvaluationSet set{Corpus(original, 512).check(few_cases() ? 2 : 16, 64)};
    return compare(std::array{&model}, &reference, set, "Comparing").models[0].divergence->kl.mean;
  };
  for (const char* target :
       few_cases() ? std::vector{"Q4_1"} : std::vector{"Q3_K_M", "Q2_K", "IQ4_NL", "IQ2_M"}) {
    QuantizeOptions options;
    options.targets = {target};
    options.calibration = {{}, few_cases() ? 128 : 4096, 64};
    const auto placed_file = on_gpu([&] { return quantized(tiny, options); });
    const double expected = loss(quantized(tiny, options));
    const double actual = loss(placed_file);
    EXPECT_NEAR(actual / expected, 1, 0.25) << target;
    EXPECT_NEAR(on_gpu([&] { return loss(placed_file); }) / actual, 1, 0.15) << target;
  }
}

}  // namespace
}  // namespace bitmill
