#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "eval/compare.h"

namespace bitmill {

struct EvaluateOptions {
  std::vector<ModelLocation> models;
  std::optional<ModelLocation> original;
  std::filesystem::path text;  // Empty for the built-in check text.
  Index context = 512;
  Index chunks = 0;  // Zero for all.
};

Comparison evaluate(const EvaluateOptions& options);

}  // namespace bitmill
