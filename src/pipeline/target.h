#pragma once

#include <string>
#include <vector>

#include "pipeline/quantize_options.h"
#include "pipeline/recipe.h"
#include "pipeline/scheme.h"

namespace bitmill {

// What one output is asked to be: a preset, perhaps with a recipe's types, or a size.
struct Target {
  std::string name;
  const Preset* preset = nullptr;  // Null for a size.
  MixOptions mix{};
  Index size = 0;
  double bits_per_weight = 0;
  // Of the source, whatever a transform adds. Set once that is open.
  Index weights = 0;

  // For a folder. Its preset is the scheme's.
  const Scheme* scheme = nullptr;
  int bits = 0;
  Index group = 0;  // Zero lets the model's widths decide.
};

// Each only once. `recipe` is that of the options, if they name one.
std::vector<Target> find_targets(const QuantizeOptions& options, const Recipe& recipe = {});

std::filesystem::path output_path(const QuantizeOptions& options, const Target& target);

// From the smallest up, those that are the best of their size.
std::vector<std::string> targets_worth_searching();
// All that --to takes.
std::vector<std::string> target_names();

// The types among which its tensors' may be chosen. None for a preset that is asked for a kernel's
// sake.
std::vector<const Format*> choosable_formats(const Target& target);

// Whether there is any plan within a size.
bool can_meet(const Checkpoint& model, const Target& target);

// With llama.cpp's types. A size gets those of the largest preset within it, and then those of the
// next as far as they fit.
Plan plan_target(const Checkpoint& model, const Target& target, bool has_importance);

// The most bytes that a size allows a file with this plan's header.
Index size_limit(const Target& target, const Plan& plan);

}  // namespace bitmill
