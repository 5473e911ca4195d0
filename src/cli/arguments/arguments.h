#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace bitmill::cli {

// All that a command line says. Only the named command's options mean anything.
struct Arguments {
  std::string command;  // Empty if all that is asked for is the `answer`.
  std::string answer;   // The help, the version or completions.
  ModelLocation model;
  std::string chat_template_file;
  int threads = 0;
  bool wants_cuda = false;
  bool json = false;
  QuantizeOptions quantize;
  std::optional<double> most_kl;
  Publishing publishing;
  ConvertOptions convert;
  EvalOptions eval;
  std::vector<std::string> evaluated;
  RunOptions run;
  BenchOptions bench;
  InspectOptions inspect;
  ImatrixOptions imatrix;
  TokenizeOptions tokenize;
};

// Of the words after the program's name. Throws UsageError.
Arguments parse_arguments(std::span<const std::string> words);

}  // namespace bitmill::cli
