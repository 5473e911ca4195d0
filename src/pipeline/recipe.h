#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "pipeline/plan.h"

namespace bitmill {

// The transforms of --fold that change the shapes of tensors, or their number.
struct Reshaping {
  bool pads = false;
  bool rotates_stream = false;

  Checkpoint of(Checkpoint model) const;
};

// The choices that were made for a file, as JSON that can be edited and given back.
struct Recipe {
  const Preset* preset = nullptr;  // Names the file's type, and serves the tensors not listed.
  Reshaping reshaping{};
  std::map<std::string, const Format*> types{};
};

Recipe read_recipe(const std::filesystem::path& path);

// Fails unless each tensor listed is a matrix of the model that its type fits.
void check_recipe(const Recipe& recipe, const Checkpoint& model);

// Saves it beside the model's file, and returns where. A recipe that is there already and differs
// may have been edited, so unless `replace` is set, the new one gets a numbered name.
std::filesystem::path save_recipe(const Recipe& recipe, const std::filesystem::path& model_file,
                                  bool replace);

}  // namespace bitmill
