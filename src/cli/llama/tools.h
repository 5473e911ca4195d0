#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

// Stand-ins for llama.cpp's programs. Each takes the original's arguments, turns them into one of
// the library's jobs, and prints the lines that scripts look for where the original prints them.
namespace bitmill::cli::llama {

using Arguments = std::span<const std::string>;

void run_quantize(Arguments arguments);
void run_imatrix(Arguments arguments);
void run_perplexity(Arguments arguments);

struct Tool {
  const char* name;
  const char* summary;
  void (*run)(Arguments);
};

inline constexpr std::array kTools{
    Tool{"llama-quantize", "Quantize, with that tool's arguments and mix of types", run_quantize},
    Tool{"llama-imatrix", "Write an importance matrix, with that tool's arguments", run_imatrix},
    Tool{"llama-perplexity", "Measure perplexity or KL, with that tool's arguments and base file",
         run_perplexity}};

}  // namespace bitmill::cli::llama
