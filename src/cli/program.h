#pragma once

#include <memory>

#include "cli/arguments/arguments.h"

namespace bitmill::cli {

// The GPU, if it is asked for.
std::unique_ptr<Device> open_gpu(const Arguments& given);

// Runs the command.
void execute(Arguments given, const JsonSink& json);

// The whole program, given its name and arguments. Returns the exit status.
int run_program(std::span<const std::string> words);

}  // namespace bitmill::cli
