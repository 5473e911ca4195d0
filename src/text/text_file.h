#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace bitmill {

inline constexpr std::size_t kLargestTextFile = std::size_t{1} << 30;

// UTF-8 text as an editor saved it, less a byte order mark and with CRLF turned into LF. Other
// encodings and binary files are refused.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace bitmill
