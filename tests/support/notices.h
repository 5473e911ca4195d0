#pragma once

#include <functional>
#include <string>

#include "base/progress.h"

namespace bitmill {

// Hears the library's messages while it lives.
class Listener : public Reporter {
 public:
  Listener() { set_reporter(this); }
  ~Listener() override { set_reporter(nullptr); }

  void progress(std::string_view task, double /*fraction*/, double seconds_left) override {
    if (seconds_left < 0) on_start(std::string(task));
  }
  void finished(std::string_view /*task*/, double /*seconds*/) override {}
  void notice(std::string_view message) override { notices.append(message).append("\n"); }

  std::function<void(const std::string& task)> on_start = [](const std::string&) {};
  std::string notices;
};

inline std::string notices_of(const std::function<void()>& action) {
  Listener listener;
  action();
  return listener.notices;
}

}  // namespace bitmill
