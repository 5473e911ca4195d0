#pragma once

#include "containers/json_file.h"
#include "pipeline/approach.h"

namespace bitmill {

// Where a job's file comes from and how it is made, without local paths. The tensors' types and the
// transforms complete the recipe, and the file has those already.
Json provenance_of(const Job& job, const Checkpoint& source, const QuantizeOptions& options);

}  // namespace bitmill
