#pragma once

#include <algorithm>

#include "base/numbers.h"

namespace bitmill {

inline constexpr int kMostThreads = 1024;

// Zero means one for each processor that this process may run on, which is also the default.
void set_thread_count(int count);
int thread_count();

namespace detail {
void run_tasks(Index count, void (*run)(const void* task, Index), const void* task);
}

// Calls task(0) to task(count - 1) on the pool and waits; the first exception is rethrown. A call
// made while the pool is busy, from a task or from another thread, runs on the caller alone.
template <class Task>
void parallel_for(Index count, const Task& task) {
  detail::run_tasks(
      count, [](const void* erased, Index i) { (*static_cast<const Task*>(erased))(i); }, &task);
}

// Calls task(first, count) for pieces of `total` that are `step` long, the last one aside.
template <class Task>
void parallel_ranges(Index total, Index step, const Task& task) {
  parallel_for(ceil_div(total, step),
               [&](Index i) { task(i * step, std::min(step, total - i * step)); });
}

}  // namespace bitmill
