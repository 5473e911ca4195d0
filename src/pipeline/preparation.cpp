#include "pipeline/preparation.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/parallel.h"
#include "eval/chunks.h"
#include "formats/folder_formats.h"
#include "formats/grid.h"
#include "methods/learned_rotation.h"
#include "methods/scaling.h"
#include "model/transforms.h"
#include "pipeline/calibration.h"
#include "pipeline/quantized_copy.h"
#include "pipeline/row_batches.h"

namespace bitmill {
namespace {

// Scales and rotations settle on far less text than rounding does.
constexpr Index kPreparationTokens = 16384;

Matrix rows_spread_over(const Tensor& tensor, Index count) {
  Matrix rows(std::min(count, tensor.rows()), tensor.cols());
  const Index step = tensor.rows() / rows.rows();
  // An odd shift, so that the rows are not at the same place in every head.
  parallel_for(rows.rows(), [&](Index i) {
    tensor.read_floats(i * step + i * 7 % step, rows.view().row_range(i, 1));
  });
  return rows;
}

// The rows of the matrices that read the stream, and, if the plan rounds it, the stream itself.
std::vector<Matrix> stream_vectors(const Checkpoint& model, std::span<const Text> texts,
                                   const Plan& plan) {
  constexpr Index kValues = Index{1} << 26;
  Forward forward(model);
  const ModelConfig& config = forward.config();
  const Index layer_rows = std::max<Index>(kValues / config.width / config.layers, 64);
  std::vector<Matrix> vectors;
  for (const ScalableInput& input : scalable_inputs(model)) {
    if (!input.maker.ends_with("_norm") || input.maker == "output_norm") continue;
    for (const std::string& name : input.readers)
      vectors.push_back(rows_spread_over(model.at(name), layer_rows / 5));
  }
  if (std::ranges::none_of(plan.tensors, &InputRounding::present, &TensorInfo::inputs))
    return vectors;
  LayerStream stream(model, forward, first_texts(texts, 4 * layer_rows));
  for (Index i = 0; i < config.layers; ++i) {
    stream.run(load_layer(model, config, i, load_draft));
    const ConstMatrixView states = stream.states();
    const Index rows = std::max<Index>(states.rows / 20, 1);
    for (Index part = 0; part < 5; ++part) {
      const ConstMatrixView some(states[(i + 4 * part) % 20 % states.rows], rows, states.cols,
                                 20 * states.stride);
      forward.device().copy(some, vectors.emplace_back(rows, states.cols).view());
    }
  }
  return vectors;
}

Checkpoint with_learned_rotation(const Checkpoint& model, std::span<const Text> texts,
                                 const Plan& plan, const WorkFolder& work) {
  const Index width = read_config(model).width;
  const std::vector<float> values = work.once<float>("rotation", [&] {
    Progress progress("Learning a rotation", kRotationSteps);
    const std::vector<Matrix> vectors = stream_vectors(with_rotated_stream(model), texts, plan);
    std::mt19937 random(1);
    const auto draw = [&](MatrixView rows) {
      for (Index row = 0; row < rows.rows; ++row) {
        const Matrix& some = vectors[random() % vectors.size()];
        std::copy_n(some[static_cast<Index>(random() % some.rows())], width, rows[row]);
      }
    };
    std::vector<float> learned(width * width);
    cpu_device().copy(learn_rotation(width, draw, progress).view(),
                      MatrixView(learned.data(), width, width));
    return learned;
  });
  Matrix rotation(width, width);
  cpu_device().copy(ConstMatrixView(values.data(), width, width), rotation.view());
  return with_rotated_stream(model, &rotation);
}

Checkpoint with_rotated_values(Checkpoint model) {
  std::vector<LocalTransform> rotations;
  for (Index layer = 0, layers = read_config(model).layers; layer < layers; ++layer)
    rotations.push_back(rotate_values(model, layer));
  return transformed(std::move(model), rotations, "value rotation");
}

class ScaleFinder {
 public:
  ScaleFinder(const Checkpoint& model, const Plan& plan, Preparation::Scaling kind)
      : model_(model), plan_(plan), kind_(kind) {
    std::erase_if(inputs_, [&](const ScalableInput& input) {
      return format_of(input.readers[0]).is_float() || role_of(input.readers[0]).layer < 0 ||
             (kind == Preparation::Scaling::kSmoothQuant && !input.maker.ends_with("_norm"));
    });
  }

  // Those of each input in turn.
  std::vector<float> find(std::span<const Text> texts) const {
    std::map<std::string, std::vector<float>> by_maker;
    const bool is_awq = kind_ == Preparation::Scaling::kAwq;
    const auto use = [&](std::span<const std::string> names, const InputStatistics& statistics) {
      const auto input = std::ranges::find_if(
          inputs_, [&](const ScalableInput& one) { return one.readers[0] == names[0]; });
      if (input != inputs_.end())
        by_maker[input->maker] =
            is_awq ? by_search(*input, statistics) : by_peaks(*input, statistics);
    };
    calibrate(model_, texts,
              is_awq ? InputStatistics::Detail::kProducts : InputStatistics::Detail::kPeaks,
              "Choosing scales", use, [](const std::string&, const ImatrixEntry&) {});
    std::vector<float> all;
    for (const ScalableInput& input : inputs_)
      std::ranges::copy(by_maker.at(input.maker), std::back_inserter(all));
    return all;
  }

  std::vector<LocalTransform> transforms(std::span<const float> scales) const {
    std::vector<LocalTransform> all;
    for (const ScalableInput& input : inputs_) {
      all.push_back(scale_input(input, scales.first(channels_of(input))));
      scales = scales.subspan(channels_of(input));
    }
    return all;
  }

  bool has_inputs() const { return !inputs_.empty(); }

 private:
  Index channels_of(const ScalableInput& input) const {
    return model_.at(input.maker + ".weight").shape.back();
  }

  const Format& format_of(const std::string& name) const {
    const Format& format = *std::ranges::find(plan_.tensors, name, &TensorInfo::name)->format;
    // These two have no grid until the whole matrix is known, and integers are a fair stand-in.
    if (!format.is_trellis() && !format.layout.has_float_scale) return format;
    return integer_format(static_cast<int>(format.bits_per_weight()), kCodeBlock);
  }

  std::vector<float> by_search(const ScalableInput& input,
                               const InputStatistics& statistics) const {
    std::vector<RowSample> samples;
    for (const std::string& name : input.readers) {
      const Tensor& tensor = model_.at(name);
      if (format_of(name).is_float() || !format_of(name).fits(tensor.cols())) continue;
      samples.push_back({rows_spread_over(tensor, kSlabRows), &format_of(name),
                         std::max(1.0, static_cast<double>(tensor.rows()) / kSlabRows)});
    }
    return awq_scales(samples, mirrored(statistics.products()).view(), input.channels,
                      channels_of(input));
  }

  std::vector<float> by_peaks(const ScalableInput& input, const InputStatistics& statistics) const {
    std::vector<float> weight_peaks(input.channels.size());
    for (const std::string& name : input.readers) {
      raise_peaks({column_peaks(model_.at(name)).data(), 1, std::ssize(weight_peaks)},
                  weight_peaks);
    }
    const float strength = kind_ == Preparation::Scaling::kSmoothQuant ? 0.5F : 0.7F;
    return smoothing_scales(statistics.peaks(), weight_peaks, strength, input.channels,
                            channels_of(input));
  }

  const Checkpoint& model_;
  const Plan& plan_;
  Preparation::Scaling kind_;
  std::vector<ScalableInput> inputs_ = scalable_inputs(model_);
};

}  // namespace

Checkpoint in_prepared_shape(const Checkpoint& model, const Preparation& preparation) {
  if (preparation.rotation == Preparation::Rotation::kNone) return model;
  if (!can_run(model) || !can_rotate_stream(model)) {
    fail("{}: its stream cannot be rotated; that takes a dense Llama, Qwen2 or Qwen3",
         model.origin);
  }
  return with_rotated_stream(model);
}

Checkpoint prepared(Checkpoint model, const Preparation& preparation, std::span<const Text> texts,
                    const Plan& plan, const WorkFolder& work) {
  texts = first_texts(texts, kPreparationTokens);
  if (preparation.rotation != Preparation::Rotation::kNone) {
    const bool learns = preparation.rotation == Preparation::Rotation::kLearned;
    model = with_rotated_values(learns ? with_learned_rotation(model, texts, plan, work)
                                       : with_rotated_stream(model));
  }
  if (preparation.scaling == Preparation::Scaling::kNone) return model;
  const ScaleFinder finder(model, plan, preparation.scaling);
  if (!finder.has_inputs()) {
    notice("None of this model's inputs can be scaled, so that step is left out.");
    return model;
  }
  return transformed(
      model, finder.transforms(work.once<float>("scales", [&] { return finder.find(texts); })),
      "scaling");
}

}  // namespace bitmill
