#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"

namespace bitmill {

// Its keys are sorted. The ordered kind would take quadratic time over a vocabulary.
using Json = nlohmann::json;

inline constexpr std::size_t kLargestJson = 128 << 20;
inline constexpr int kDeepestJson = 64;

// Both take a byte order mark, and read the NaN and Infinity that Python writes as null.
Json parse_json(std::string_view text);
Json read_json(const std::filesystem::path& path, std::size_t limit = kLargestJson);

// Indented by two spaces. Bytes that are not UTF-8 become U+FFFD.
void write_json(const std::filesystem::path& path, const Json& value);

// As with_context, and also turns the library's own exceptions (a missing key, a value of the
// wrong type) into Errors. Code that looks into a document from a file runs inside this.
template <class Action>
decltype(auto) with_json_context(std::string_view context, Action&& action) {
  try {
    return with_context(context, action);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}: {:.300}", context, message.substr(message.find(' ') + 1));  // Past the library's tag.
  }
}

}  // namespace bitmill
