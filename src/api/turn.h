#pragma once

#include <mutex>

#include "base/error.h"
#include "base/progress.h"

namespace bitmill {

// One call's sole use of what the process has one of: the reporter, the device and the threads.
class Turn {
 public:
  explicit Turn(Reporter* reporter) : lock_(wait(reporter)), scope_(reporter) {}

 private:
  using Lock = std::unique_lock<std::recursive_timed_mutex>;

  static Lock wait(const Reporter* reporter) {
    static std::recursive_timed_mutex mutex;  // A listener may itself make a call.
    Lock lock(mutex, std::defer_lock);
    while (!lock.try_lock_for(std::chrono::milliseconds(50))) {
      if (reporter != nullptr && reporter->is_stopped()) throw Setback("the job was stopped");
    }
    return lock;
  }

  Lock lock_;
  ReporterScope scope_;
};

}  // namespace bitmill
