#pragma once

#include "model/checkpoint.h"

namespace bitmill {

// Each matrix of floats that was trained onto Q4_0's grid becomes a view of those blocks, which a
// search for the least error could miss.
void recover_trained_grids(Checkpoint& model);

}  // namespace bitmill
