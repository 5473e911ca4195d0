#include "base/progress.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/error.h"

namespace bitmill {
namespace {

constexpr double kSecondsBetweenReports = 0.2;

std::atomic<Reporter*> current_reporter;

}  // namespace

ReporterScope::ReporterScope(Reporter* reporter) : previous_(current_reporter.exchange(reporter)) {}

ReporterScope::~ReporterScope() { current_reporter = previous_; }

void stop_if_asked() {
  const Reporter* reporter = current_reporter;
  if (reporter != nullptr && reporter->is_stopped()) throw Setback("the job was stopped");
}

void notice(std::string_view message) {
  if (Reporter* reporter = current_reporter) reporter->notice(message);
}

Progress::Progress(std::string task, double total) : task_(std::move(task)), total_(total) {
  if (Reporter* reporter = current_reporter) reporter->progress(task_, 0, -1);
}

Progress::~Progress() {
  Reporter* reporter = current_reporter;
  if (reporter != nullptr && std::uncaught_exceptions() == 0) {
    reporter->finished(task_, clock_.seconds());
  }
}

void Progress::advance(double work) {
  stop_if_asked();
  const std::lock_guard lock(mutex_);
  done_ += work;
  const double now = clock_.seconds();
  Reporter* reporter = current_reporter;
  if (reporter == nullptr || done_ <= 0 || now - reported_at_ < kSecondsBetweenReports) return;
  reported_at_ = now;
  const double fraction = std::min(done_ / total_, 1.0);
  reporter->progress(task_, fraction, now * (1 - fraction) / fraction);
}

}  // namespace bitmill
