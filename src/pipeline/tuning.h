#pragma once

#include <filesystem>
#include <span>

#include "model/layer_stream.h"

namespace bitmill {

// The fewest tokens that there is anything to learn from.
inline constexpr Index kFewestTuningTokens = 4096;

// The KL on the held-out text.
struct Tuning {
  double before;
  double after;
};

// Distils a factor for each norm's channel and each rounded row against the original's logits. Some
// of the texts are held out, and the tensors of `written` become views with the factors that do
// best on those.
Tuning tune(const Checkpoint& original, std::span<const Text> texts, Checkpoint& written,
            const std::filesystem::path& scratch);

}  // namespace bitmill
