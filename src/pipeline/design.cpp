#include "pipeline/design.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "containers/gguf.h"
#include "eval/chunks.h"
#include "model/backward.h"
#include "model/transforms.h"
#include "pipeline/folder_plan.h"
#include "pipeline/folding.h"

namespace bitmill {
namespace {

class Planner {
 public:
  Planner(std::span<const Job> jobs, const DesignBrief& brief) : jobs_(jobs), brief_(brief) {}

  std::set<const Format*> formats(const Checkpoint& model) const {
    std::set<const Format*> formats;
    for (const Job& job : jobs_) {
      if (!can_meet(model, job.target)) continue;
      for (const TensorInfo& tensor : stock_plan(job, model).tensors) formats.insert(tensor.format);
      if (!job.chooses_types()) continue;
      for (const Format* format : choosable_formats(job.target)) formats.insert(format);
    }
    return formats;
  }

  Plan plan(const Job& job, const Checkpoint& model, const Survey& survey) const {
    Plan plan = stock_plan(job, model);
    if (job.chooses_types())
      choose_types(plan, choosable_formats(job.target), limit(job, plan), survey);
    return plan;
  }

  // Of all the files together. It is infinite if one would be too large.
  double loss(const Checkpoint& model, const Survey& survey) const {
    double product = 1;
    for (const Job& job : jobs_) {
      if (!can_meet(model, job.target)) return INFINITY;
      const Plan its_plan = plan(job, model, survey);
      if (gguf_size(its_plan.metadata, its_plan.tensors) > limit(job, its_plan)) return INFINITY;
      if (job.rounds) product *= survey.loss(its_plan);
    }
    return product;
  }

 private:
  Plan stock_plan(const Job& job, const Checkpoint& model) const {
    return brief_.options.fold || brief_.options.rotate || brief_.preparation.present()
               ? replan(job, model, brief_.options, brief_.given)
               : job.plan;
  }

  // A preset's is the size of llama.cpp's file, give or take metadata where types are not chosen.
  static Index limit(const Job& job, const Plan& plan) {
    if (job.target.preset == nullptr) return size_limit(job.target, plan);
    return gguf_size(job.chooses_types() ? job.plan.metadata : plan.metadata, job.plan.tensors);
  }

  std::span<const Job> jobs_;
  const DesignBrief& brief_;
};

}  // namespace

std::vector<Reshaping> possible_reshapings(const Checkpoint& source,
                                           std::span<const Target> targets, const Recipe& recipe,
                                           const QuantizeOptions& options) {
  if (recipe.preset != nullptr) {
    if (!options.fold && (recipe.reshaping.pads || recipe.reshaping.rotates_stream)) {
      fail("{}: is for a model that --fold has reshaped, so it needs --fold",
           options.recipe.string());
    }
    return {recipe.reshaping};
  }
  if (!options.fold || !can_backpropagate(source) || options.keep_split ||
      targets[0].scheme != nullptr)
    return {{}};
  std::vector<Reshaping> reshapings;
  for (const bool pads : {false, true}) {
    if (pads && !can_pad(source)) break;
    // Where only padding makes a size possible, it is not a matter of choice.
    if (!pads && can_pad(source) && !can_meet(source, targets[0])) continue;
    reshapings.push_back({pads, false});
    if (can_rotate_stream(source) && !options.rotate) reshapings.push_back({pads, true});
  }
  return reshapings;
}

Design make_design(const Checkpoint& source, std::span<Job> jobs, const DesignBrief& brief) {
  const Planner planner(jobs, brief);
  Design design{prepared(source, brief.preparation, brief.texts, jobs[0].plan, brief.work), {}, {}};
  if (brief.options.fold) {
    const std::span texts = first_texts(brief.texts, kTrialTokens);
    const FoldingJudge judge{
        texts, brief.work, brief.options.rotate,
        [&](const Checkpoint& model) { return planner.formats(model); },
        [&](const Checkpoint& model, const Survey& survey) { return planner.loss(model, survey); }};
    Folded folded = fold(design.model, brief.reshapings, judge);
    design = {std::move(folded.model), folded.reshaping, {}};
  } else if (brief.options.rotate) {
    design.model = with_rotated_inputs(design.model);
  }
  if (std::ranges::any_of(jobs, [](const Job& job) { return job.approach.refines(); })) {
    design.survey = survey(design.model, {brief.texts, planner.formats(design.model), brief.work,
                                          "Measuring what matters", /*keeps_row_feedback=*/true});
  }
  for (Job& job : jobs) {
    job.plan = planner.plan(job, design.model, design.survey);
    settle_global_scales(design.model, first_texts(brief.texts, 4 * kTrialTokens), job.plan);
  }
  return design;
}

}  // namespace bitmill
