#pragma once

#include "containers/metadata.h"
#include "model/architecture.h"
#include "model/checkpoint.h"

namespace bitmill {

inline constexpr Index kMostLayers = 4096;
inline constexpr Index kLargestSize = Index{1} << 24;  // Of widths, head counts and vocabularies.
inline constexpr Index kLongestContext = Index{1} << 30;

// Fails, naming the architecture, unless the model can be run.
const Architecture& architecture_of(const Checkpoint& checkpoint);

// Fails unless the sizes are within the limits and fit together.
void check_sizes(const Architecture& architecture, const ModelConfig& sizes);

// The keys from which read_config gets the sizes and the epsilon back.
void write_size_keys(const Architecture& architecture, const ModelConfig& sizes,
                     Metadata& metadata);

}  // namespace bitmill
