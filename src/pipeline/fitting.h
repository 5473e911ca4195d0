#pragma once

#include <filesystem>

#include "pipeline/write_tensors.h"

namespace bitmill {

// As write_calibrated, for the one `file`, but each matrix is rounded for the input that it will
// really get, from the matrices rounded before it. It is first changed so as to undo what it can of
// their errors, as in Qronos and GPTAQ.
void write_fitted(const CalibratedWriter& writer, std::span<const Text> texts,
                  const TensorWriter& file);

}  // namespace bitmill
