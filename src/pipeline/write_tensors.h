#pragma once

#include <set>
#include <span>
#include <string>

#include "pipeline/approach.h"
#include "pipeline/target_files.h"

namespace bitmill {

// Writes each matrix as soon as calibration has been through its layer. If `only` is not empty,
// the others are left unwritten.
void write_calibrated(const Checkpoint& source, std::span<const Text> texts,
                      const Approach& approach, const std::set<std::string>& only,
                      const GivenImportance& given, TargetFiles& files);

// Whatever is still unwritten, with the given importance where there is any.
void write_the_rest(const Checkpoint& source, const GivenImportance& given, TargetFiles& files);

}  // namespace bitmill
