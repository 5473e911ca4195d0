#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "containers/imatrix.h"
#include "eval/chunks.h"
#include "pipeline/calibration.h"

namespace bitmill {

struct ImatrixOptions {
  ModelLocation model;
  std::filesystem::path output;
  // If not given, GGUF where the output ends in .gguf, and else the legacy form.
  std::optional<ImatrixForm> form;
  CalibrationOptions calibration;
  // In place of `calibration`: a text that is cut as llama-imatrix cuts it.
  std::optional<NamedText> text;
  Chunking chunking;
  // Existing files to add in. If they are given without any text, nothing is run.
  std::vector<std::filesystem::path> merged;
  bool includes_head = true;
  bool scores = false;  // Whether to measure the losses.
  bool replace = false;
};

struct ImatrixResult {
  Imatrix imatrix;
  // At each scored position of the text, by the 8-bit copy of the model that calibration runs.
  std::vector<float> losses;
};

ImatrixResult make_imatrix(const ImatrixOptions& options);

}  // namespace bitmill
