#pragma once

#include <filesystem>
#include <string>

#include "model/checkpoint.h"
#include "model/export.h"

namespace bitmill {

struct ConvertOptions {
  ModelLocation model;
  std::filesystem::path output;  // GGUF if it ends in .gguf, else a Hugging Face folder.
  std::string target;  // A float format, or one that the model's levels and scales nest in.
  Index split_size = 0;
  bool replace = false;
};

struct ConvertResult {
  std::filesystem::path path;
  Index bytes;
};

ConvertResult convert(const ConvertOptions& options);

// Fails if `output` is the model, one of its parts, or a folder that holds it. Not even --force
// gives up an original.
void refuse_to_replace_source(const ModelLocation& model, const std::filesystem::path& output);

}  // namespace bitmill
