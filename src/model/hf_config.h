#pragma once

#include <filesystem>
#include <vector>

#include "containers/metadata.h"
#include "containers/packed/module.h"
#include "formats/format.h"
#include "model/architecture.h"
#include "model/checkpoint.h"

namespace bitmill {

// What a Hugging Face folder's config.json says.
struct HfConfig {
  const Architecture* architecture = nullptr;
  ModelConfig sizes;
  bool ties_head = false;
  Packing packing;
  // How many of the layers predict further tokens. Their weights are often left out.
  Index prediction_layers = 0;
  std::vector<Tensor> rope_divisors;  // GGUF keeps some kinds of scaling as tensors.
  Metadata keys;                      // They add to those of the sizes, or replace them.

  // Sets one of the architecture's own keys.
  void set(std::string_view ending, Metadata::Value value) {
    keys.set(architecture->key(ending), std::move(value));
  }
  // The reverse of ModelKeys::marked_layers, in the form that most runtimes know.
  void set_marked_layers(std::string_view list_key, std::string_view period_key, Index usual_period,
                         const std::vector<bool>& marks);
};

// Refuses, by name, an architecture or a setting that a GGUF would silently get wrong.
HfConfig read_hf_config(const std::filesystem::path& folder);

// The reverse, for a folder whose floats are in `format`. `quantization` may be null.
void write_hf_config(const Checkpoint& checkpoint, const Format& format,
                     const nlohmann::json& quantization, const std::filesystem::path& folder);

}  // namespace bitmill
