#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "containers/json_file.h"
#include "pipeline/check.h"
#include "pipeline/composition.h"
#include "pipeline/forecast.h"
#include "pipeline/quantize_options.h"
#include "pipeline/tuning.h"

namespace bitmill {

struct QuantizedFile : Composition {
  std::string target;
  std::filesystem::path path;  // Ends in ".rejected" if the verdict has a fault.
  Index bytes = 0;
  std::vector<TensorInfo> tensors;
  double narrow_share = 0;  // As in Plan.
  std::string method;
  Index calibration_tokens = 0;
  bool types_are_chosen = false;  // By predicted KL; in a dry run, they are only going to be.
  std::vector<std::string> transforms;
  std::optional<Tuning> tuning;
  std::optional<Recipe> recipe;  // If anything was chosen.
  std::filesystem::path recipe_path;
  std::optional<Verdict> verdict;
  Json provenance;
};

struct QuantizeResult {
  Share source;
  std::vector<QuantizedFile> files;
  std::optional<Forecast> forecast;  // In a dry run, for all the files together.
  double seconds = 0;
};

// GGUF targets share one calibration. One that needs none is not changed by it. After a kill or a
// Setback, the same options go on from the work that is left beside the first output.
QuantizeResult quantize(const QuantizeOptions& options);

}  // namespace bitmill
