#include <bitmill/jobs.h>

// NOLINTNEXTLINE(bugprone-exception-escape): run_program reports its own failures.
int main(int argc, char** argv) { return bitmill::run_program({argv, argv + argc}); }
