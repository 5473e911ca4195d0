#pragma once

#include "model/layer_stream.h"
#include "pipeline/target.h"

// Plans for the targets that have a Scheme.
namespace bitmill {

// The tensors that a folder may have quantized: its layers' matrices. Fails if it could not have
// those that matter.
std::vector<std::size_t> folder_matrices(const Checkpoint& model);

Plan plan_folder(const Checkpoint& model, const Target& target);

// Tells the user of the runtimes and the parallel sizes that the plan rules out.
void review_runtimes(const Checkpoint& model, const Target& target, const Plan& plan);

// Sets NVFP4's scales for whole matrices, and those of their inputs from `texts`.
void settle_global_scales(const Checkpoint& model, std::span<const Text> texts, Plan& plan);

}  // namespace bitmill
