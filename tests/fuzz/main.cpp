// Usage: fuzz_parsers --parser=NAME [LIBFUZZER_OPTION...] [CORPUS_FOLDER | FILE...]
//
// A corpus folder is given the parser's seeds first. Files are run once each, as to repeat a crash.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/output.h"
#include "base/parallel.h"
#include "fuzz/parsers.h"
#include "support/temp_folder.h"

namespace {

const bitmill::FuzzedParser* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  const std::span arguments(*words + 1, *count - 1);
  for (const bitmill::FuzzedParser& parser : bitmill::fuzzed_parsers()) {
    if (std::ranges::contains(arguments, fmt::format("--parser={}", parser.name))) chosen = &parser;
  }
  if (chosen == nullptr) {
    for (const auto& parser : bitmill::fuzzed_parsers())
      fmt::print(stderr, "--parser={}\n", parser.name);
    std::exit(2);
  }
  bitmill::set_thread_count(1);
  if (std::filesystem::is_directory(arguments.back())) chosen->write_seeds(arguments.back());
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const bitmill::TempFolder folder;
  const auto file = folder / chosen->file_name;
  // A new file each time: truncating one makes some file systems flush it.
  std::filesystem::remove(file);
  bitmill::write_file(file, {data, size});
  try {
    chosen->read(file);
  } catch (const bitmill::Error&) {
    // Refusing is right.
  }
  return 0;
}
