#pragma once

#include <span>

#include "containers/packed/module.h"
#include "pipeline/presets.h"

namespace bitmill {

// A target that is a Hugging Face folder.
struct Scheme {
  enum class Levels { kIntegers, kFloat8, kNvfp4, kMxfp4, kTrellis };
  // What its rounded activations need of the model.
  enum class Need { kNothing, kSmoothing, kRotation };

  Preset preset;  // Only a name.
  Container container;
  Levels levels;
  std::vector<int> bits;    // The usual first.
  bool has_groups = false;  // Of a size that can be chosen.
  bool has_zero_points = false;
  InputRounding inputs{};
  Need need = Need::kNothing;

  std::string_view name() const { return preset.name; }
};

std::span<const Scheme> all_schemes();
// In any letter case. Null if there is none, or if the name is a GGUF type's too and `output` ends
// in .gguf.
const Scheme* find_scheme(std::string_view name, const std::filesystem::path& output);

}  // namespace bitmill
