#pragma once

#include <string>
#include <vector>

#include "pipeline/composition.h"

namespace bitmill {

struct Inspection : Composition {
  std::string checked;  // What soundness covers for this model.
  std::vector<std::string> faults;
};

// Reads every value.
Inspection inspect(const Checkpoint& model);

}  // namespace bitmill
