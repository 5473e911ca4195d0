#pragma once

#include <filesystem>
#include <vector>

#include "containers/imatrix.h"
#include "pipeline/calibration.h"

namespace bitmill {

// Calibrates, and gives the result as llama-imatrix would, with an entry for the head as well.
Imatrix collect_imatrix(const Checkpoint& model, std::span<const Text> texts, Index context);

struct ImatrixOptions {
  ModelLocation model;
  std::filesystem::path output;  // In the GGUF form if it ends in .gguf, else the legacy one.
  CalibrationOptions calibration;
  // Existing files to add in. If they are given without calibration files, nothing is run.
  std::vector<std::filesystem::path> merged;
  bool replace = false;
};

Imatrix make_imatrix(const ImatrixOptions& options);

}  // namespace bitmill
