#pragma once

#include <filesystem>
#include <span>

#include "containers/tensor_writer.h"
#include "model/layer_stream.h"

namespace bitmill {

// The fewest tokens that there is anything to learn from.
inline constexpr Index kFewestTuningTokens = 4096;

// The KL on the held-out text.
struct Tuning {
  double before;
  double after;
};

// Distils a factor for each norm's channel and each rounded row against the original's logits, in
// a file that is complete. Some of the texts are held out, and the factors that do best on those
// are written into the file.
Tuning tune(const Checkpoint& original, std::span<const Text> texts, const TensorWriter& file,
            const std::filesystem::path& scratch);

}  // namespace bitmill
