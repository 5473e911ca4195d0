#pragma once

#include <filesystem>

#include "pipeline/quantize.h"

namespace bitmill::cli {

// Files to write besides the models. An empty path asks for none.
struct Publishing {
  std::filesystem::path card;
  std::filesystem::path modelfile;
};

// Before the work: fails if they could not be written after it. A search keeps one of its targets.
void check_publishing(const Publishing& publishing, const QuantizeOptions& options, bool searches);

void publish(const Publishing& publishing, const QuantizeResult& result, bool replace);

}  // namespace bitmill::cli
