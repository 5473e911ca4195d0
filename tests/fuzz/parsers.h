#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace bitmill {

// One of the parsers that read files from strangers.
struct FuzzedParser {
  std::string_view name;
  std::string_view file_name;
  // Writes a few small, sound files into the folder, for the fuzzer to start from.
  void (*write_seeds)(const std::filesystem::path& folder);
  // Reads the file and uses what it finds. It may throw an Error, and nothing else.
  void (*read)(const std::filesystem::path& file);
};

std::span<const FuzzedParser> fuzzed_parsers();

}  // namespace bitmill
