#pragma once

#include <bitmill/reporter.h>

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>

namespace bitmill {

// Sends the library's messages to a reporter, or to none, for as long as it lives.
class ReporterScope {
 public:
  explicit ReporterScope(Reporter* reporter);
  ReporterScope(const ReporterScope&) = delete;
  ReporterScope& operator=(const ReporterScope&) = delete;
  ~ReporterScope();

 private:
  Reporter* previous_;
};

// Something that the user should know, and that does not stop the work.
void notice(std::string_view message);

// Throws Setback if the reporter has been told to stop.
void stop_if_asked();

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// One long task, whose `total` work is in any unit that is proportional to time.
class Progress {
 public:
  Progress(std::string task, double total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Safe from any thread.
  void advance(double work);

 private:
  std::string task_;
  double total_;
  double done_ = 0;
  double reported_at_ = 0;
  Stopwatch clock_;
  std::mutex mutex_;
};

}  // namespace bitmill
