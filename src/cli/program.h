#pragma once

namespace bitmill::cli {

// Parses bitmill's own command line, runs the command, and returns the exit status.
int run_program(int argc, char** argv);

}  // namespace bitmill::cli
