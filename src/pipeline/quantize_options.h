#pragma once

#include <array>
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
  kAwq,      // Scaling, and then clipping.
  kHqq,
  // The rest are some of the above, or kAuto, with a step before or after.
  kSmoothQuant,
  kQuaRot,
  kSpinQuant,
  kQat,
};

// In the order of the enumeration.
inline constexpr std::array kMethodNames{"auto", "rtn",         "imatrix", "gptq",      "awq",
                                         "hqq",  "smoothquant", "quarot",  "spinquant", "qat"};
inline std::string_view name_of(Method method) { return kMethodNames[static_cast<int>(method)]; }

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
  // For folders, where zero leaves them to the target. EXL3 goes by `bits_per_weight`.
  int bits = 0;
  Index group_size = 0;    // Or Format::kWholeRow.
  bool only_gguf = false;  // Whatever the output's name.
  // A folder if there are several targets. Empty for NAME-TARGET.gguf, or that folder, in the
  // current one.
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
  Index memory = 0;         // At the peak. Zero for the machine's.
  bool dry_run = false;
  bool check = true;
  bool check_all_text = false;  // As `eval` does, whatever the effort.
  bool records_provenance = true;
  bool replace = false;
};

}  // namespace bitmill
