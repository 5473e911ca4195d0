#pragma once

#include <set>
#include <string>

#include "pipeline/given_importance.h"
#include "pipeline/preparation.h"
#include "pipeline/target.h"

namespace bitmill {

// How values are to be rounded.
struct Approach {
  Effort effort;
  Method method;  // Up to kHqq. kAuto stands for our own form of error feedback.
  bool calibrates;
  bool differentiates = true;  // False where the model or memory does not allow it.
  bool tunes = false;
  Preparation preparation{};

  bool feeds_back() const { return method == Method::kAuto || method == Method::kGptq; }
  bool needs_hessians() const { return feeds_back() || method == Method::kAwq; }
  // Whether it uses gradients too: to choose types, to weigh tokens and to feed errors back across
  // rows. Each layer is then also fitted to the original's activations.
  bool refines() const { return method == Method::kAuto && differentiates; }
  // How many of the calibration's tokens go to tuning instead.
  Index tuning_tokens(Index tokens) const;
};

// What the options come to, before any model is opened. Fails on options that contradict others.
Approach choose_approach(const QuantizeOptions& options);
// Adds what a scheme's rounded activations need, as far as the model and the approach allow.
void meet_need(const Scheme& scheme, const Checkpoint& model, Approach& approach);

// One target's file, and how it comes about.
struct Job {
  Target target;
  Plan plan;
  Approach approach;
  bool rounds = true;  // False if tensors are only copied, or stored as floats.
  // If not empty, calibration is for these tensors alone, which the given imatrix lacks.
  std::set<std::string> gaps{};

  bool chooses_types() const;
  std::string method_name() const;
};

// Follows `asked`, except that a type that is noise without importance brings calibration with it.
// Fails if the job cannot be done; a dry run gets a notice where its plan is still of use.
Job make_job(const Checkpoint& source, const Target& target, const QuantizeOptions& options,
             const Approach& asked, const GivenImportance& given);

// The job's plan for `model`, which is the source or a transform of it.
Plan replan(const Job& job, const Checkpoint& model, const QuantizeOptions& options,
            const GivenImportance& given);

}  // namespace bitmill
