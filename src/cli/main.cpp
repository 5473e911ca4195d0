#include <csignal>
#include <cstdio>
#include <filesystem>

#include "cli/llama/tools.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "simd/isa.h"

namespace bitmill::cli {
namespace {

int run(int argc, char** argv) {
  active_isa();  // A wrong BITMILL_ISA is reported before anything else happens.
  const std::vector<std::string> words(argv, argv + argc);
  // A tool is named by a link to this program, or else by the first argument.
  for (std::size_t i = 0; i < std::min<std::size_t>(words.size(), 2); ++i) {
    const std::string name =
        i == 0 ? std::filesystem::path(words[0]).filename().string() : words[i];
    for (const llama::Tool& tool : llama::kTools) {
      if (name != tool.name) continue;
      const Terminal terminal;
      tool.run(std::span(words).subspan(i + 1));
      return 0;
    }
  }
  return run_program(argc, argv);
}

int report(std::string_view message) {
  std::fflush(stdout);
  std::fputs(("bitmill: " + printable(message, "\n") + "\n").c_str(), stderr);
  return 1;
}

}  // namespace
}  // namespace bitmill::cli

int main(int argc, char** argv) {
  // A file-size limit then shows as a failed write, which is reported and cleaned up after.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = bitmill::cli::run(argc, argv);
    return std::fflush(stdout) == 0 ? status
                                    : bitmill::cli::report("cannot write to standard output");
  } catch (const std::bad_alloc&) {
    return bitmill::cli::report("out of memory");
  } catch (const std::exception& error) {
    return bitmill::cli::report(error.what());
  }
}
