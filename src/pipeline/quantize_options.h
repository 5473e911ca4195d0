#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "pipeline/calibration.h"
#include "pipeline/plan.h"

namespace bitmill {

enum class Method {
  kAuto,
  kRtn,      // Nearest levels, with a search for the scales.
  kImatrix,  // The same, weighted by importance.
  kGptq,     // Error feedback, damped as in its paper.
};

// Which of an imatrix's entries to use, by parts of their names.
struct ImatrixFilter {
  std::vector<std::string> included;  // None for all.
  std::vector<std::string> excluded;
};

struct QuantizeOptions {
  ModelLocation model;
  std::vector<std::string> targets{"Q4_K_M"};
  // Any one of these three takes the place of the targets.
  Index size = 0;  // Of the file, at most.
  double bits_per_weight = 0;
  std::filesystem::path recipe;
  // A folder if there are several targets. Empty for NAME-TARGET.gguf in the current one.
  std::filesystem::path output;
  // If not given, kFast where there is an imatrix and otherwise kDefault.
  std::optional<Effort> effort;
  Method method = Method::kAuto;
  CalibrationOptions calibration;
  std::filesystem::path imatrix;
  ImatrixFilter imatrix_filter;
  MixOptions mix;
  bool fold = false;
  bool rotate = false;
  bool allow_unmatched_rules = false;
  bool allow_requantizing = true;
  std::set<Index> pruned_layers;
  Index split_size = 0;
  bool keep_split = false;  // Each tensor stays in the part that the source has it in.
  bool dry_run = false;
  bool check = true;
  bool check_all_text = false;  // As `eval` does, whatever the effort.
  bool replace = false;
};

}  // namespace bitmill
