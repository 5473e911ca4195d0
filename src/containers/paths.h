#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace bitmill {

// Whether a name from an untrusted list stays within the folder that it is appended to.
inline bool stays_inside(std::string_view name) {
  const std::filesystem::path path(name);
  return !name.empty() && !name.contains('\0') && path.is_relative() &&
         std::ranges::none_of(path, [](const auto& part) { return part == ".."; });
}

// Sorted, so that nothing depends on the file system's order.
inline std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  if (error) fail("{}: cannot list: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

// Unlike std::filesystem::exists, never throws: a path that cannot be examined is not there.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

}  // namespace bitmill
