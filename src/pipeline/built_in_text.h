#pragma once

#include <span>
#include <string_view>

// The files of data/, which the build puts into the program.
namespace bitmill::built_in {

// One for each kind of text.
std::span<const std::string_view> calibration_files();
// Openings for the model to continue.
std::string_view seeds();
// For the closing check; calibration never sees it.
std::string_view check();

}  // namespace bitmill::built_in
