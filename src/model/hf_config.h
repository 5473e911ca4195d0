#pragma once

#include <filesystem>
#include <vector>

#include "containers/metadata.h"
#include "containers/small_floats.h"
#include "formats/format.h"
#include "model/architecture.h"
#include "model/checkpoint.h"

namespace bitmill {

// What a Hugging Face folder's config.json says.
struct HfConfig {
  const Architecture* architecture = nullptr;
  ModelConfig sizes;
  bool ties_head = false;
  ScaleBlock scale_block;
  // How many of the layers predict further tokens. Their weights are often left out.
  Index prediction_layers = 0;
  std::vector<float> rope_divisors;  // Empty but for Llama 3's scaling.
  Metadata keys;                     // All but those of the sizes.
};

// Refuses, by name, an architecture or a setting that a GGUF would silently get wrong.
HfConfig read_hf_config(const std::filesystem::path& folder);

// The reverse, for a folder whose weights are in `format`.
void write_hf_config(const Checkpoint& checkpoint, const Format& format,
                     const std::filesystem::path& folder);

}  // namespace bitmill
