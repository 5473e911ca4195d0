#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "eval/compare.h"

namespace bitmill {

struct EvaluateOptions {
  std::vector<ModelLocation> models;
  std::optional<ModelLocation> original;
  std::optional<NamedText> text;  // None for the built-in check text.
  Chunking chunking;
  // A KL base file, as llama-perplexity has them. With `original` and `text` it is written, in
  // place of any that is there. Without `original` it is read, and stands for both.
  std::filesystem::path base_file;
};

Comparison evaluate(const EvaluateOptions& options);

}  // namespace bitmill
