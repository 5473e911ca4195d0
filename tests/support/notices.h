#pragma once

#include <functional>
#include <string>

#include "base/progress.h"

namespace bitmill {

// Hears the library's messages while it lives.
class Listener : public Reporter {
 public:
  void progress(std::string_view task, double /*fraction*/, double seconds_left) override {
    if (seconds_left < 0) on_start(std::string(task));
  }
  void notice(std::string_view message) override { notices.append(message).append("\n"); }

  std::function<void(const std::string& task)> on_start = [](const std::string&) {};
  std::string notices;

 private:
  ReporterScope scope_{this};
};

inline std::string notices_of(const std::function<void()>& action) {
  Listener listener;
  action();
  return listener.notices;
}

}  // namespace bitmill
