#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "pipeline/approach.h"
#include "pipeline/survey.h"

namespace bitmill {

// Each trial of a transform is compared with another on the same text, so little is needed.
inline constexpr Index kTrialTokens = 3072;

// What --fold may do to the model's shapes, the least first.
std::vector<Reshaping> possible_reshapings(const Checkpoint& source,
                                           std::span<const Target> targets, const Recipe& recipe,
                                           const QuantizeOptions& options);

// All that is settled before a weight is rounded.
struct Design {
  Checkpoint model;  // The source, as its transforms have changed it.
  Reshaping reshaping;
  Survey survey;  // Empty unless a job refines.
};

struct DesignBrief {
  const QuantizeOptions& options;
  const GivenImportance& given;
  std::span<const Text> texts;
  std::span<const Reshaping> reshapings;
  const Preparation& preparation;
  const WorkFolder& work;
};

// Also gives each job its final plan, for the new model.
Design make_design(const Checkpoint& source, std::span<Job> jobs, const DesignBrief& brief);

}  // namespace bitmill
