#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>

namespace bitmill {

// Where the library's messages go. It prints nothing by itself.
class Reporter {
 public:
  virtual ~Reporter() = default;
  // `seconds_left` is negative until there is enough to estimate it from.
  virtual void progress(std::string_view task, double fraction, double seconds_left) = 0;
  virtual void finished(std::string_view task, double seconds) = 0;
  virtual void notice(std::string_view message) = 0;
};

// The reporter must outlive its use; null silences the library again.
void set_reporter(Reporter* reporter);

// Something that the user should know, and that does not stop the work.
void notice(std::string_view message);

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
