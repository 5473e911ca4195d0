#pragma once

#include <set>
#include <string>

#include "pipeline/given_importance.h"

namespace bitmill {

// How values are to be rounded.
struct Approach {
  Effort effort;
  Method method;  // kAuto stands for our own form of error feedback.
  bool calibrates;

  bool feeds_back() const { return method == Method::kAuto || method == Method::kGptq; }
};

// What the options come to, before any model is opened. Fails on options that contradict others.
Approach choose_approach(const QuantizeOptions& options);

// One target's file, and how it comes about.
struct Job {
  Plan plan;
  Approach approach;
  bool rounds = true;  // False if tensors are only copied, or stored as floats.
  // If not empty, calibration is for these tensors alone, which the given imatrix lacks.
  std::set<std::string> gaps{};

  std::string method_name() const;
};

// Follows `asked`, except that a type that is noise without importance brings calibration with it.
// Fails if the job cannot be done; a dry run gets a notice where its plan is still of use.
Job make_job(const Checkpoint& source, const Preset& preset, const QuantizeOptions& options,
             const Approach& asked, const GivenImportance& given);

}  // namespace bitmill
