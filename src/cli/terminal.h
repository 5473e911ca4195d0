#pragma once

#include <string>
#include <string_view>

#include "base/numbers.h"
#include "base/progress.h"

namespace bitmill::cli {

// Shows progress on stderr: one line that is redrawn on a terminal, occasional lines in a log.
class Terminal final : public Reporter {
 public:
  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() override;

  void progress(std::string_view task, double fraction, double seconds_left) override;
  void finished(std::string_view task, double seconds) override;
  void notice(std::string_view message) override;

 private:
  void erase_line();

  bool interactive_;
  std::size_t shown_ = 0;  // The length of the line of progress.
  Stopwatch since_logged_;
  std::mutex mutex_;
  ReporterScope scope_{this};
};

// Text from a file or a model, with the control characters that would steer a terminal spelled out.
std::string printable(std::string_view text, std::string_view allowed = "");

std::string format_duration(double seconds);
std::string format_bytes(Index bytes);
std::string format_count(Index count);

}  // namespace bitmill::cli
