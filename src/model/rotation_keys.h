#pragma once

#include <string>
#include <vector>

#include "kernels/hadamard.h"
#include "model/checkpoint.h"

// llama.cpp's `prism.hadamard.` keys, which say that weights expect their input to be rotated.
namespace bitmill {

bool rotates_at_run_time(const Checkpoint& checkpoint);

// What a matrix's input goes through first. Each is absent for an ordinary model.
Hadamard input_rotation(const Checkpoint& checkpoint, const Tensor& matrix);
// What the rows of the embedding have been through.
Hadamard embedding_rotation(const Checkpoint& checkpoint);

// Fails unless llama.cpp would honour new keys in this model.
void check_may_rotate(const Checkpoint& checkpoint);

// `rotations` has one for each length of row, all with the same block. The embedding is among the
// `matrices` only as a tied head.
void write_rotation_keys(std::span<const Hadamard> rotations, std::vector<std::string> matrices,
                         Metadata& metadata);

}  // namespace bitmill
