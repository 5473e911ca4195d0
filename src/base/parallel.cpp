#include "base/parallel.h"

#include <pthread.h>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/machine.h"
#include "base/progress.h"

namespace bitmill {
namespace {

// Jobs come microseconds apart during generation, and waking a sleeper takes longer than that. So
// a waiter first spins, then yields (in case threads outnumber processors), and only then sleeps.
template <class Ready>
bool wait_briefly(const Ready& ready) {
  constexpr int kSpins = 1 << 15;
  constexpr int kYields = 1 << 10;
  for (int i = 0; i < kSpins + kYields; ++i) {
    if (ready()) return true;
    if (i >= kSpins) std::this_thread::yield();
  }
  return false;
}

class Pool {
 public:
  explicit Pool(int threads) {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    stopping_ = true;
    unclaimed_ = 1;
    unclaimed_.notify_all();
    for (auto& worker : workers_) worker.join();
  }

  // The job ends when its tasks do, so a worker that the system has paused delays nobody.
  void run(int count, void (*run)(const void*, Index), const void* task) {
    run_ = run;
    task_ = task;
    count_ = count;
    failed_.store(false, std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_ = count;
    if (sleepers_ > 0) unclaimed_.notify_all();
    work();
    sleep_until(unfinished_, [](int left) { return left == 0; });
    if (failed_) std::rethrow_exception(error_);
  }

 private:
  template <class Ready>
  void sleep_until(const std::atomic<int>& watched, const Ready& ready) {
    if (wait_briefly([&] { return ready(watched.load(std::memory_order_acquire)); })) return;
    ++sleepers_;
    for (int value = watched; !ready(value); value = watched) watched.wait(value);
    --sleepers_;
  }

  void serve() {
    while (!stopping_) {
      work();
      sleep_until(unclaimed_, [this](int left) { return left > 0 || stopping_; });
    }
  }

  void work() {
    for (int left = unclaimed_; left > 0 && !stopping_; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      try {
        stop_if_asked();
        if (!failed_) run_(task_, count_ - left);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      if (--unfinished_ == 0 && sleepers_ > 0) unfinished_.notify_all();
    }
  }

  // One cache line, so that a worker learns of a job and all about it in one transfer.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  int count_ = 0;
  void (*run_)(const void*, Index) = nullptr;
  const void* task_ = nullptr;
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
};

std::atomic<int> threads = machine_processors();
std::mutex pool_mutex;
std::unique_ptr<Pool> pool;
thread_local bool owns_pool = false;

// The child of a fork has none of the workers, and would wait for ever to join them.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { [[maybe_unused]] Pool* abandoned = pool.release(); });

}  // namespace

void set_thread_count(int count) {
  const std::lock_guard lock(pool_mutex);
  count = count > 0 ? std::min(count, kMostThreads) : machine_processors();
  if (threads.exchange(count) != count) pool.reset();
}

int thread_count() { return threads; }

void detail::run_tasks(Index count, void (*run)(const void*, Index), const void* task) {
  std::unique_lock lock(pool_mutex, std::defer_lock);
  if (count <= 1 || threads == 1 || owns_pool || !lock.try_lock()) {
    for (Index i = 0; i < count; ++i) {
      stop_if_asked();
      run(task, i);
    }
    return;
  }
  if (!pool) pool = std::make_unique<Pool>(threads);
  struct Ownership {
    Ownership() { owns_pool = true; }
    ~Ownership() { owns_pool = false; }
  } const ownership;
  pool->run(static_cast<int>(count), run, task);
}

}  // namespace bitmill
