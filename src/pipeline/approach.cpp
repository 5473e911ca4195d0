#include "pipeline/approach.h"

#include "base/error.h"
#include "model/backward.h"
#include "model/overrides.h"
#include "model/rotation_keys.h"
#include "model/transforms.h"
#include "pipeline/folder_plan.h"
#include "pipeline/tuning.h"

namespace bitmill {
namespace {

// A dry run goes on, so that the size of a file can be known before the means to make it are there.
void refuse(const QuantizeOptions& options, const std::string& reason) {
  if (!options.dry_run) throw Error(reason);
  notice("Without --dry-run this would be refused. " + reason);
}

std::string cannot_calibrate(const Checkpoint& source) {
  return fmt::format(
      "{}: bitmill cannot run this model (architecture '{}'), so it cannot calibrate",
      source.origin, source.metadata.text("general.architecture").value_or(""));
}

// Whether this tensor would be noise without importance, and there is a way to get it some.
bool needs_importance(const Checkpoint& source, const Plan& plan, const TensorInfo& tensor) {
  if (!tensor.format->needs_importance() &&
      !(plan.preset->name == "Q2_K_S" && tensor.format->name == "Q2_K")) {
    return false;
  }
  // A table that is only looked up has no input, and llama-imatrix does not record a head's.
  const bool is_table = tensor.name.ends_with("token_embd.weight");
  if (!is_table && tensor.name != "output.weight") return true;
  return can_run(source) && head_tensor(source).name == tensor.name;
}

std::set<std::string> tensors_lacking_importance(const Checkpoint& source, const Plan& plan,
                                                 const GivenImportance& given) {
  std::set<std::string> names;
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const TensorInfo& tensor = plan.tensors[i];
    if (is_rounded(source.tensors[i], tensor) && !given.has(tensor.name) &&
        needs_importance(source, plan, tensor)) {
      names.insert(tensor.name);
    }
  }
  return names;
}

void supply_importance(Job& job, const Checkpoint& source, const QuantizeOptions& options,
                       const GivenImportance& given) {
  std::set<std::string> lacking = tensors_lacking_importance(source, job.plan, given);
  if (lacking.empty()) return;
  const std::string need = fmt::format("{} needs importance for {} tensors, such as {}",
                                       job.plan.preset->name, lacking.size(), *lacking.begin());
  if (options.method != Method::kAuto && options.method != Method::kImatrix) {
    return notice(fmt::format("{}, and --method {} gives none: expect a poor model.", need,
                              name_of(options.method)));
  }
  if (!can_run(source)) {
    return refuse(options,
                  fmt::format("{}, and {}; give an --imatrix from llama-imatrix that has it",
                              cannot_calibrate(source), need));
  }
  notice(need + ", so bitmill calibrates.");
  job.approach = {Effort::kFast, Method::kImatrix, true};
  if (given.empty()) {
    job.plan = plan_target(source, job.target, true);
  } else {
    job.gaps = std::move(lacking);
  }
}

void review_plan(const Checkpoint& source, const Plan& plan, const QuantizeOptions& options) {
  for (const std::string& rule : plan.unmatched_rules) {
    const std::string message = fmt::format(
        "--tensor-type {}: matches no tensor of {} that can be quantized", rule, source.origin);
    if (!options.allow_unmatched_rules) throw Error(message);
    notice(message);
  }
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const Tensor& tensor = source.tensors[i];
    if (!tensor.format->is_quantized() || tensor.format == plan.tensors[i].format) continue;
    const std::string fact = fmt::format("{}: is quantized already ({} is {})", source.origin,
                                         tensor.name, tensor.format->name);
    if (!options.allow_requantizing) {
      return refuse(options, fact + "; use the 16-bit original, or --allow-requantize");
    }
    if (is_rounded(tensor, plan.tensors[i])) {
      return notice(fmt::format("{}, so {} loses more than it would from the 16-bit original.",
                                fact, plan.preset->name));
    }
  }
}

void record_importance(Job& job, const Checkpoint& source, const QuantizeOptions& options,
                       const GivenImportance& given) {
  bool changes = false;
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    changes = changes || job.plan.tensors[i].format != source.tensors[i].format;
  }
  if (!changes) return;
  Metadata& metadata = job.plan.metadata;
  // The source's keys tell of a rounding that is about to be replaced.
  for (const Metadata::Entry& entry : source.metadata.entries()) {
    if (entry.first.starts_with(kImatrixKeys)) metadata.erase(entry.first);
  }
  if (job.rounds && !given.empty()) {
    given.record_in(metadata);
  } else if (job.approach.calibrates) {
    metadata.set(std::string(kImatrixKeys) + "dataset", dataset_names(options.calibration)[0]);
  }
}

void finish_metadata(Job& job, const Checkpoint& model, const QuantizeOptions& options,
                     const GivenImportance& given) {
  record_importance(job, model, options, given);
  // Again, because the user has the last word on the keys that have just been set. Those that the
  // model has of the user's are as they should be, or as a transform needs them.
  const Metadata overrides = parse_overrides(options.model.overrides);
  Metadata pending;
  for (const auto& [key, value] : overrides.entries()) {
    if (key.starts_with("general.") || key.starts_with(kImatrixKeys)) pending.set(key, value);
  }
  apply_overrides(pending, job.plan.metadata);
}

// Takes apart the methods that are a way of rounding with a step before or after it.
Approach in_steps(Method method, Effort effort) {
  using Rotation = Preparation::Rotation;
  using Scaling = Preparation::Scaling;
  Approach approach{effort, method, true};
  approach.tunes = method == Method::kQat || effort == Effort::kBest;
  if (method == Method::kQat) approach.method = Method::kAuto;
  if (method == Method::kAwq) approach.preparation.scaling = Scaling::kAwq;
  if (method == Method::kSmoothQuant) {
    approach.preparation.scaling = Scaling::kSmoothQuant;
    approach.method = Method::kRtn;
  }
  if (method == Method::kQuaRot || method == Method::kSpinQuant) {
    approach.preparation.rotation =
        method == Method::kQuaRot ? Rotation::kRandom : Rotation::kLearned;
    approach.method = effort == Effort::kNone ? Method::kRtn : Method::kGptq;
  }
  return approach;
}

}  // namespace

Approach choose_approach(const QuantizeOptions& options) {
  const bool has_imatrix = !options.imatrix.empty();
  const bool has_text = !options.calibration.files.empty();
  const bool importance_suffices =
      has_imatrix && !has_text &&
      (options.method == Method::kAuto || options.method == Method::kImatrix);
  const Effort effort =
      options.effort.value_or(importance_suffices ? Effort::kFast : Effort::kDefault);
  Approach approach = in_steps(options.method, effort);
  Method& method = approach.method;
  if (options.method == Method::kAuto && effort < Effort::kDefault) {
    method = effort == Effort::kFast || has_imatrix ? Method::kImatrix : Method::kRtn;
  }
  const bool is_plain = method == Method::kRtn || method == Method::kHqq;
  approach.calibrates = !is_plain && !(method == Method::kImatrix && has_imatrix);
  if ((approach.calibrates || approach.preparation.needs_text()) && effort == Effort::kNone) {
    fail("this --method has to calibrate, which --effort none rules out");
  }
  if (has_imatrix && is_plain)
    fail("--method {} has no use for --imatrix", name_of(options.method));
  if (has_text && (options.method == Method::kRtn || options.method == Method::kHqq)) {
    fail("--method {} has no use for --calibration", name_of(options.method));
  }
  if (has_imatrix && (options.fold || options.rotate || approach.preparation.present())) {
    fail(
        "--imatrix describes the weights as they are, so it cannot serve --fold, --rotate or a "
        "method that transforms them");
  }
  if (options.fold && effort == Effort::kNone) {
    fail("--fold has to measure what each transform is worth, which --effort none rules out");
  }
  // Importance and peaks settle on far less text than a Hessian of whole rows does.
  const bool needs_text = method == Method::kImatrix || approach.preparation.needs_text();
  if (needs_text && !approach.feeds_back() && !options.effort) approach.effort = Effort::kFast;
  return approach;
}

void meet_need(const Scheme& scheme, const Checkpoint& model, Approach& approach) {
  Preparation& preparation = approach.preparation;
  if (scheme.need == Scheme::Need::kSmoothing && approach.calibrates && !preparation.present()) {
    preparation.scaling = Preparation::Scaling::kSmoothing;
  }
  if (scheme.need != Scheme::Need::kRotation ||
      preparation.rotation != Preparation::Rotation::kNone)
    return;
  if (can_run(model) && can_rotate_stream(model)) {
    preparation.rotation = Preparation::Rotation::kRandom;
  } else {
    notice(fmt::format("This model's stream cannot be rotated, so {} loses more.", scheme.name()));
  }
}

Index Approach::tuning_tokens(Index tokens) const {
  const Index share = tunes ? tokens / 4 : 0;
  return refines() && share >= kFewestTuningTokens ? share : 0;
}

bool Job::chooses_types() const {
  return approach.refines() && !target.mix.stock && !plan.open.empty() &&
         !choosable_formats(target).empty();
}

std::string Job::method_name() const {
  if (!rounds) return "conversion";
  if (approach.method == Method::kRtn) return "plain rounding";
  if (approach.method == Method::kHqq) return "half-quadratic rounding";
  if (approach.method == Method::kAwq) return "clipping";
  if (approach.refines()) return "error feedback, fitted to the original";
  return approach.feeds_back() ? "error feedback" : "importance-weighted rounding";
}

Job make_job(const Checkpoint& source, const Target& target, const QuantizeOptions& options,
             const Approach& asked, const GivenImportance& given) {
  const bool has_importance = asked.calibrates || !given.empty();
  Job job{target, plan_target(source, target, has_importance), asked, false};
  job.approach.differentiates = asked.differentiates && can_backpropagate(source);
  if (!has_importance && asked.method != Method::kHqq) job.approach.method = Method::kRtn;
  if (options.method == Method::kQat && !job.approach.differentiates) {
    fail("{}: --method qat needs gradients, which this kind of model does not have here",
         source.origin);
  }
  if (asked.preparation.needs_text() && !can_run(source)) throw Error(cannot_calibrate(source));
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    job.rounds = job.rounds || is_rounded(source.tensors[i], job.plan.tensors[i]);
  }
  review_plan(source, job.plan, options);
  if (target.scheme != nullptr) review_runtimes(source, target, job.plan);
  if (options.rotate) check_may_rotate(source);
  if (options.fold && (!can_backpropagate(source) || rotates_at_run_time(source))) {
    fail("{}: --fold does not know how to transform this kind of model", source.origin);
  }
  if (!job.rounds) {
    job.approach = {asked.effort, Method::kRtn, false};
  } else if (!asked.calibrates) {
    supply_importance(job, source, options, given);
  } else if (!can_run(source)) {
    fail("{}; use --effort none, or --effort fast with --imatrix FILE", cannot_calibrate(source));
  }
  finish_metadata(job, source, options, given);
  return job;
}

Plan replan(const Job& job, const Checkpoint& model, const QuantizeOptions& options,
            const GivenImportance& given) {
  Job moved = job;
  moved.plan = plan_target(model, job.target, job.approach.calibrates || !given.empty());
  finish_metadata(moved, model, options, given);
  return std::move(moved.plan);
}

}  // namespace bitmill
