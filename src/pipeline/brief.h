#pragma once

#include "containers/json_file.h"
#include "pipeline/approach.h"

namespace bitmill {

// All that decides the bytes of a run's results. `texts` are those known before the work starts.
Json describe_run(const QuantizeOptions& options, const Checkpoint& source,
                  std::span<const Job> jobs, std::span<const Text> texts, Index generated_tokens);

}  // namespace bitmill
