#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "pipeline/plan.h"

namespace bitmill {

struct Inspection {
  Share total;
  std::map<std::string, Share> by_type;
  std::map<std::string, Share> by_role;
  std::map<std::string, std::set<std::string_view>> types_by_role;
  std::string checked;  // What soundness covers for this model.
  std::vector<std::string> faults;
};

// Reads every value.
Inspection inspect(const Checkpoint& model);

}  // namespace bitmill
