#include "pipeline/write_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "methods/error_feedback.h"
#include "methods/refitting.h"

namespace bitmill {
namespace {

// An imatrix seldom covers the head. The norm before it is a fair guide: the columns that it
// amplifies are also those that were large already, hence the fourth power. Empty for other
// tensors.
std::vector<float> guess_importance(const Checkpoint& source, const Tensor& tensor) {
  if (!can_run(source) || &tensor != &head_tensor(source)) return {};
  std::vector<float> importance = source.at("output_norm.weight").to_floats();
  const Tensor* bias = source.find("output_norm.bias");
  const std::vector<float> biases = bias != nullptr ? bias->to_floats() : std::vector<float>();
  for (std::size_t i = 0; i < importance.size(); ++i) {
    const float size = std::hypot(importance[i], biases.empty() ? 0 : biases[i]);
    importance[i] = std::pow(std::min(size, 1e6F), 4.0F);
  }
  return importance;
}

// `importance` is for one matrix, for each of a stack in turn, or empty.
void write_by_importance(const Tensor& tensor, std::size_t index, std::span<const float> importance,
                         TargetFiles& files) {
  if (files.wants_trellis(index)) {
    Matrix hessian(tensor.cols(), tensor.cols());
    for (Index i = 0; i < tensor.cols(); ++i)
      hessian[i][i] = importance.empty() ? 1 : importance[i];
    return files.write_trellis(index, tensor, hessian.view(), kBroadDamping);
  }
  const std::size_t width = importance.empty() ? 0 : tensor.cols();
  std::deque<NearestRounding> methods;
  std::vector<const Rounding*> roundings;
  do {
    roundings.push_back(&methods.emplace_back(importance.subspan(roundings.size() * width, width)));
  } while (roundings.size() * width < importance.size());
  files.write(index, roundings);
}

// A few tokens say little of an expert, so each is taken to have seen some more, the same in every
// column. One that saw none gets plain rounding.
std::vector<float> expert_importance(const ImatrixEntry& entry) {
  constexpr float kDoubtedTokens = 16;
  std::vector<float> importance = entry.importance();
  const std::size_t cols = importance.size() / entry.counts.size();
  for (std::size_t expert = 0; expert < entry.counts.size(); ++expert) {
    const std::span own = std::span(importance).subspan(expert * cols, cols);
    const float mean = std::accumulate(own.begin(), own.end(), 0.0F) / static_cast<float>(cols);
    const float share = kDoubtedTokens / (kDoubtedTokens + entry.counts[expert]);
    for (float& value : own) value = std::lerp(value, mean, share);
  }
  return importance;
}

}  // namespace

void CalibratedWriter::write(std::span<const Tensor> matrices, ConstMatrixView hessian,
                             std::span<const float> importance) const {
  const Damping damping =
      approach.method == Method::kGptq ? kPublishedDamping : broad_damping(hessian.cols, tokens);
  std::unique_ptr<Rounding> rounding;
  for (const Tensor& matrix : matrices) {
    const std::size_t index = files.index_of(matrix.name);
    if (files.is_written(index)) continue;
    if (!files.wants_trellis(index)) {
      if (!rounding) rounding = make_rounding(matrices, hessian, importance, damping);
      files.write(index, matrix, *rounding, survey.row_feedback(matrix.name));
    } else if (approach.feeds_back()) {
      files.write_trellis(index, matrix, mirrored(hessian).view(), damping);
    } else {
      write_by_importance(matrix, index, importance, files);
    }
  }
}

std::unique_ptr<Rounding> CalibratedWriter::make_rounding(std::span<const Tensor> matrices,
                                                          ConstMatrixView hessian,
                                                          std::span<const float> importance,
                                                          Damping damping) const {
  if (approach.method == Method::kAwq)
    return std::make_unique<ClippedRounding>(mirrored(hessian), importance);
  std::set<Index> tiles;
  for (const Tensor& matrix : matrices) tiles.merge(files.tiles(files.index_of(matrix.name)));
  if (approach.feeds_back() && !tiles.empty()) {
    const std::string& name = matrices[0].name;
    if (auto feedback = ErrorFeedback::make(hessian, damping, given.of(name), tiles))
      return feedback;
    notice(fmt::format("{}: its Hessian cannot be factored, so it gets no error feedback", name));
  }
  return std::make_unique<NearestRounding>(importance);
}

void write_calibrated(const CalibratedWriter& writer, std::span<const Text> texts,
                      const std::set<std::string>& only) {
  const auto is_asked_for = [&](const std::string& name) {
    return only.empty() || only.contains(name);
  };
  const auto is_wanted = [&](const std::string& name) {
    return is_asked_for(name) && !writer.files.is_written(writer.files.index_of(name));
  };
  const auto write = [&](std::span<const std::string> names, const InputStatistics& statistics) {
    std::vector<Tensor> matrices;
    for (const std::string& name : names) {
      if (is_asked_for(name)) matrices.push_back(writer.model.at(name));
    }
    writer.write(matrices, statistics.products(), statistics.importance());
  };
  std::map<Index, Index> unreached;  // By layer.
  const auto write_experts = [&](const std::string& name, const ImatrixEntry& entry) {
    if (!is_wanted(name)) return;
    write_by_importance(writer.model.at(name), writer.files.index_of(name),
                        expert_importance(entry), writer.files);
    unreached[role_of(name).layer] = std::ranges::count(entry.counts, 0.0F);
  };
  using Detail = InputStatistics::Detail;
  calibrate(writer.model, texts,
            writer.approach.needs_hessians() ? Detail::kProducts : Detail::kSquares,
            "Calibrating and quantizing", write, write_experts, is_wanted);
  Index count = 0;
  for (const auto& [layer, experts] : unreached) count += experts;
  if (count == 0) return;
  notice(fmt::format("Calibration never reached {} of the {} experts; they get plain rounding.",
                     count, std::ssize(unreached) * read_config(writer.model).experts));
}

void write_the_rest(const Checkpoint& source, const GivenImportance& given, Method method,
                    TargetFiles& files) {
  double total = 0;
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    if (!files.is_written(i)) total += static_cast<double>(source.tensors[i].elements());
  }
  std::optional<Progress> progress;
  if (constexpr double kWorthShowing = 1e7; total > kWorthShowing) {
    progress.emplace("Quantizing", total);
  }
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    if (files.is_written(i)) continue;
    const Tensor& tensor = source.tensors[i];
    const bool guesses = !given.empty() && !given.has(tensor.name);
    const std::vector<float> importance =
        guesses ? guess_importance(source, tensor) : given.of(tensor.name);
    if (method == Method::kHqq && !files.wants_trellis(i)) {
      files.write(i, tensor, HalfQuadraticRounding(), nullptr);
    } else {
      write_by_importance(tensor, i, importance, files);
    }
    if (progress) progress->advance(static_cast<double>(tensor.elements()));
  }
}

}  // namespace bitmill
