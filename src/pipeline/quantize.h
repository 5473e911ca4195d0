#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/check.h"
#include "pipeline/plan.h"

namespace bitmill {

enum class Method {
  kAuto,
  kRtn,      // Nearest levels, with a search for the scales.
  kImatrix,  // The same, weighted by importance.
  kGptq,     // Error feedback, damped as in its paper.
};

struct QuantizeOptions {
  ModelLocation model;
  std::vector<std::string> targets{"Q4_K_M"};
  // A folder if there are several targets. Empty for NAME-TARGET.gguf in the current one.
  std::filesystem::path output;
  // If not given, kFast where there is an imatrix and otherwise kDefault.
  std::optional<Effort> effort;
  Method method = Method::kAuto;
  CalibrationOptions calibration;
  std::filesystem::path imatrix;
  std::vector<std::string> tensor_types;  // Each PATTERN=TYPE.
  Index split_size = 0;
  bool dry_run = false;
  bool check = true;
  bool replace = false;
};

struct QuantizedFile {
  std::string target;
  std::filesystem::path path;  // Ends in ".rejected" if the verdict has a fault.
  Index bytes = 0;
  Share total;
  std::map<std::string, Share> by_type;
  std::optional<Verdict> verdict;
};

struct QuantizeResult {
  std::string method;
  Index calibration_tokens = 0;
  std::vector<QuantizedFile> files;
  double seconds = 0;
};

QuantizeResult quantize(const QuantizeOptions& options);

}  // namespace bitmill
