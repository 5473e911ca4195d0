#include "cli/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>

namespace bitmill::cli {

namespace {

// A log hears only of tasks that take this long, and no more often.
constexpr double kSecondsBetweenLogLines = 10;

}  // namespace

Terminal::Terminal() : interactive_(isatty(STDERR_FILENO) != 0) {}

Terminal::~Terminal() { erase_line(); }

// With spaces, not an escape sequence, so that no terminal is too plain for it.
void Terminal::erase_line() {
  if (shown_ > 0) fmt::print(stderr, "\r{:{}}\r", "", shown_);
  shown_ = 0;
}

void Terminal::progress(std::string_view task, double fraction, double seconds_left) {
  const std::lock_guard lock(mutex_);
  std::string line = fmt::format("{}: {:.0f}%", printable(task), std::floor(100 * fraction));
  if (seconds_left >= 0) line += fmt::format(", {} left", format_duration(std::ceil(seconds_left)));
  if (interactive_) {
    shown_ = std::max(shown_, line.size());
    fmt::print(stderr, "\r{:{}}", line, shown_);
  } else if (seconds_left >= 0 && since_logged_.seconds() >= kSecondsBetweenLogLines) {
    fmt::print(stderr, "{}\n", line);
    since_logged_ = {};
  }
}

void Terminal::finished(std::string_view task, double seconds) {
  if (!interactive_ && seconds < kSecondsBetweenLogLines) return;
  const std::lock_guard lock(mutex_);
  erase_line();
  fmt::print(stderr, "{}: done in {}\n", printable(task), format_duration(seconds));
  since_logged_ = {};
}

void Terminal::notice(std::string_view message) {
  const std::lock_guard lock(mutex_);
  erase_line();
  fmt::print(stderr, "note: {}\n", printable(message, "\n"));
}

std::string printable(std::string_view text, std::string_view allowed) {
  std::string result;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if ((code >= ' ' && code != 0x7F) || allowed.contains(letter)) {
      result += letter;
    } else {
      result += letter == '\n' ? "\\n" : fmt::format("\\x{:02x}", code);
    }
  }
  return result;
}

std::string format_duration(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.2g} s", std::round(seconds * 10) / 10);
  const auto whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole % 3600 / 60);
}

std::string format_bytes(Index bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

std::string format_count(Index count) {
  std::string digits = std::to_string(count);
  for (Index place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, ",");
  return digits;
}

}  // namespace bitmill::cli
