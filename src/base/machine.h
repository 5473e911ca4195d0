#pragma once

#include <filesystem>

#include "base/numbers.h"

// What this process may use: the machine's, or what its control groups allow if that is less.
namespace bitmill {

// `root` is where /proc and /sys are.
Index machine_memory(const std::filesystem::path& root = "/");
int machine_processors(const std::filesystem::path& root = "/");

}  // namespace bitmill
