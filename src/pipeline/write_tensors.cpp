#include "pipeline/write_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "methods/error_feedback.h"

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
  const auto index_of = [&](const Tensor& matrix) -> std::size_t {
    return &model.at(matrix.name) - model.tensors.data();
  };
  std::set<Index> tiles;
  for (const Tensor& matrix : matrices) tiles.merge(files.tiles(index_of(matrix)));
  std::unique_ptr<Rounding> rounding;
  if (approach.feeds_back() && !tiles.empty()) {
    const std::string& name = matrices[0].name;
    const Damping damping = approach.method == Method::kGptq ? kPublishedDamping : kBroadDamping;
    rounding = ErrorFeedback::make(hessian, damping, given.of(name), tiles);
    if (!rounding) {
      notice(fmt::format("{}: its Hessian cannot be factored, so it gets no error feedback", name));
    }
  }
  if (!rounding) rounding = std::make_unique<NearestRounding>(importance);
  for (const Tensor& matrix : matrices) {
    files.write(index_of(matrix), matrix, *rounding, survey.row_feedback(matrix.name));
  }
}

void write_calibrated(const CalibratedWriter& writer, std::span<const Text> texts,
                      const std::set<std::string>& only) {
  const auto write = [&](std::span<const std::string> names, const InputStatistics& statistics) {
    std::vector<Tensor> matrices;
    for (const std::string& name : names) {
      if (only.empty() || only.contains(name)) matrices.push_back(writer.model.at(name));
    }
    writer.write(matrices, statistics.products(), statistics.importance());
  };
  std::map<Index, Index> unreached;  // By layer.
  const auto write_experts = [&](const std::string& name, const ImatrixEntry& entry) {
    if (!only.empty() && !only.contains(name)) return;
    const Tensor& stack = writer.model.at(name);
    write_by_importance(stack, &stack - writer.model.tensors.data(), expert_importance(entry),
                        writer.files);
    unreached[role_of(name).layer] = std::ranges::count(entry.counts, 0.0F);
  };
  using Detail = InputStatistics::Detail;
  calibrate(writer.model, texts,
            writer.approach.feeds_back() ? Detail::kProducts : Detail::kSquares,
            "Calibrating and quantizing", write, write_experts);
  Index count = 0;
  for (const auto& [layer, experts] : unreached) count += experts;
  if (count == 0) return;
  notice(fmt::format("Calibration never reached {} of the {} experts; they get plain rounding.",
                     count, std::ssize(unreached) * read_config(writer.model).experts));
}

void write_the_rest(const Checkpoint& source, const GivenImportance& given, TargetFiles& files) {
  if (files.empty()) return;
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
    write_by_importance(tensor, i, importance, files);
    if (progress) progress->advance(static_cast<double>(tensor.elements()));
  }
}

}  // namespace bitmill
