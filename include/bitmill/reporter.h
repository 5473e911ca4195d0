#pragma once

#include <atomic>
#include <string_view>

#pragma GCC visibility push(default)
namespace bitmill {

// Where a job's messages go, from any of its threads. The library prints nothing by itself.
class Reporter {
 public:
  virtual ~Reporter() = default;
  // `seconds_left` is negative until there is enough to estimate it from.
  virtual void progress(std::string_view /*task*/, double /*fraction*/, double /*seconds_left*/) {}
  virtual void finished(std::string_view /*task*/, double /*seconds*/) {}
  virtual void notice(std::string_view /*message*/) {}

  // Has the job throw Setback soon. Safe from any thread, and from a signal handler.
  void stop() { stopped_ = true; }
  bool is_stopped() const { return stopped_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> stopped_ = false;
};

}  // namespace bitmill
#pragma GCC visibility pop
