#include "pipeline/folding.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/transforms.h"

namespace bitmill {
namespace {

constexpr double kScalingPower = 0.15;

// Local transforms are judged in one type whatever the target, so that a recipe replays exactly.
const Format& trial_format(const Tensor& tensor) {
  return fitting_format(format_named("Q3_K"), tensor.cols());
}

std::vector<float> with_floor(std::vector<float> values) {
  return damped(std::move(values), {.of_median = 0.05F});
}

// As in AWQ, a column that meets large inputs is enlarged, so that the steps of its group are finer
// for it. One that is large already would coarsen them for the others, and is shrunk.
std::vector<float> choose_scales(const Checkpoint& model, const ScalableInput& input,
                                 const Survey& survey) {
  const Index channels = model.at(input.maker + ".weight").shape.back();
  std::vector<float> energy(input.channels.size());
  for (const std::string& reader : input.readers) {
    std::ranges::transform(energy, survey.tensors.at(reader).column_energy, energy.begin(),
                           std::plus());
  }
  energy = with_floor(std::move(energy));
  const std::vector<float> importance = with_floor(survey.tensors.at(input.readers[0]).importance);
  std::vector<double> importances(channels);
  std::vector<double> energies(channels);
  for (std::size_t col = 0; col < energy.size(); ++col) {
    importances[input.channels[col]] += importance[col];
    energies[input.channels[col]] += energy[col];
  }
  const auto logarithm = [&](Index channel) {
    return kScalingPower * std::log(importances[channel] / energies[channel]);
  };
  double mean = 0;
  for (const Index channel : input.channels) {
    mean += logarithm(channel) / static_cast<double>(input.channels.size());
  }
  std::vector<float> scales(channels, 1);
  if (!std::isfinite(mean)) return scales;
  for (const Index channel : input.channels) {
    scales[channel] =
        std::clamp(static_cast<float>(std::exp(logarithm(channel) - mean)), 0.125F, 8.0F);
  }
  return scales;
}

// A group's scale can suit one important weight closely, so the neurons are dealt out to the groups
// in order of importance.
std::vector<Index> choose_order(std::span<const float> importance) {
  constexpr Index kGroup = 32;
  std::vector<Index> sorted(importance.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, {}, [&](Index col) { return -importance[col]; });
  std::vector<Index> order = sorted;
  const Index groups = std::ssize(sorted) / kGroup;
  for (Index i = 0; i < groups * kGroup; ++i) order[i % groups * kGroup + i / groups] = sorted[i];
  return order;
}

class Folder {
 public:
  Folder(const Checkpoint& source, const FoldingJudge& judge) : judge_(judge), model_(source) {}

  void try_local_transforms() {
    const Survey plain = trial(model_, "Measuring the plain model");
    std::vector<LocalTransform> scalings;
    for (const ScalableInput& input : scalable_inputs(model_)) {
      scalings.push_back(scale_input(input, choose_scales(model_, input, plain)));
    }
    if (judge_.rotates_inputs) {
      known_ = trial(finished(model_), "Trying --rotate");
    } else {
      known_.tensors = plain.tensors;
    }
    keep_the_better({{"scaling", std::move(scalings)}});
    // The rotation that follows would undo all that these gain.
    if (judge_.rotates_inputs) return;

    std::vector<LocalTransform> orders;
    std::vector<LocalTransform> rotations;
    for (Index layer = 0, layers = read_config(model_).layers; layer < layers; ++layer) {
      const Survey::Entry& down = known_.tensors.at(fmt::format("blk.{}.ffn_down.weight", layer));
      orders.push_back(reorder_neurons(model_, layer, choose_order(down.importance)));
      rotations.push_back(rotate_values(model_, layer));
    }
    keep_the_better({{"permutation", std::move(orders)}, {"value rotation", std::move(rotations)}});
  }

  Folded reshape(std::span<const Reshaping> reshapings) const {
    if (reshapings.size() == 1) return {finished(reshapings[0].of(model_)), reshapings[0]};
    const Reshaping* best = reshapings.data();
    double least = INFINITY;
    for (const Reshaping& reshaping : reshapings) {
      const Checkpoint model = finished(reshaping.of(model_));
      const std::string task =
          fmt::format("Trying the stream {}{}", reshaping.pads ? "padded" : "unpadded",
                      reshaping.rotates_stream ? " and rotated" : "");
      const double loss = judge_.loss(
          model, survey(model, {judge_.texts, judge_.formats(model), judge_.work, task}));
      if (loss < least) std::tie(least, best) = std::pair(loss, &reshaping);
    }
    return {finished(best->of(model_)), *best};
  }

 private:
  // Transforms of one kind. No two in a trial have a judge in common.
  struct Kind {
    std::string_view name;
    std::vector<LocalTransform> transforms;
  };

  Checkpoint finished(Checkpoint model) const {
    return judge_.rotates_inputs ? with_rotated_inputs(std::move(model)) : model;
  }

  Survey trial(const Checkpoint& model, std::string task) const {
    std::set<const Format*> formats;
    for (const Tensor& tensor : model.tensors) formats.insert(&trial_format(tensor));
    return survey(model, {judge_.texts, formats, judge_.work, std::move(task)});
  }

  double loss_of(const LocalTransform& transform, const Survey& survey) const {
    double sum = 0;
    for (const std::string& name : transform.judges) {
      sum += survey.loss(name, trial_format(model_.at(name)));
    }
    return sum;
  }

  void keep_the_better(std::vector<Kind> kinds) {
    Checkpoint candidate = model_;
    for (const Kind& kind : kinds) candidate = transformed(candidate, kind.transforms, kind.name);
    const Survey tried = trial(finished(candidate), fmt::format("Trying {}", kinds[0].name));
    for (Kind& kind : kinds) {
      std::erase_if(kind.transforms, [&](const LocalTransform& transform) {
        return !(loss_of(transform, tried) < loss_of(transform, known_));
      });
      for (const LocalTransform& transform : kind.transforms) {
        for (const std::string& name : transform.judges)
          known_.tensors[name] = tried.tensors.at(name);
      }
      model_ = transformed(std::move(model_), kind.transforms, kind.name);
    }
  }

  const FoldingJudge& judge_;
  Checkpoint model_;
  Survey known_;  // Of the model as it stands.
};

}  // namespace

Folded fold(const Checkpoint& source, std::span<const Reshaping> reshapings,
            const FoldingJudge& judge) {
  Folder folder(source, judge);
  folder.try_local_transforms();
  return folder.reshape(reshapings);
}

}  // namespace bitmill
