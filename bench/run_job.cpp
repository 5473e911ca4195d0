// Usage: run_job WORD...
// Prints the least of three times that the library takes for a command, for interfaces.py.
#include <bitmill/jobs.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

int main(int argc, char** argv) try {
  using Clock = std::chrono::steady_clock;
  double least = HUGE_VAL;
  for (int run = 0; run < 3; ++run) {
    const auto start = Clock::now();
    bitmill::run_job({argv + 1, argv + argc});
    least = std::min(least, std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::printf("%f\n", least);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
