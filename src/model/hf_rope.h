#pragma once

#include "containers/json_file.h"
#include "model/hf_config.h"

// The settings of config.json that concern rotary positions.
namespace bitmill {

// `leftovers` gets what GGUF has no keys for.
void read_hf_rope(const Json& config, HfConfig& result, Json& leftovers);
void write_hf_rope(const Checkpoint& checkpoint, const ModelConfig& sizes, const Json& leftovers,
                   Json& config);

}  // namespace bitmill
