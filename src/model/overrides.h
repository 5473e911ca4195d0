#pragma once

#include <span>
#include <string>

#include "containers/metadata.h"

namespace bitmill {

// Each is KEY=TYPE:VALUE, as in llama.cpp, with the type int, float, bool or str.
Metadata parse_overrides(std::span<const std::string> texts);

// A key that exists keeps its exact type, because llama.cpp accepts no other.
void apply_overrides(const Metadata& overrides, Metadata& metadata);

}  // namespace bitmill
