#include <atomic>
#include <thread>

#include "base/machine.h"
#include "base/mapped_file.h"
#include "base/matrix.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "support/support.h"

namespace bitmill {
namespace {

TEST(Parallel, RunsEachTaskOnceEvenWhenNestedOrShared) {
  set_thread_count(4);
  std::vector<std::atomic<int>> runs(35);
  const auto job = [&] {
    for (int repeat = 0; repeat < 200; ++repeat) {
      parallel_for(7, [&](Index i) { parallel_for(5, [&](Index j) { ++runs[i * 5 + j]; }); });
    }
  };
  std::thread other(job);
  job();
  other.join();
  for (const auto& count : runs) EXPECT_EQ(count, 400);
  set_thread_count(0);
}

TEST(Machine, IsBoundByEitherVersionOfControlGroups) {
  const TempFolder root;
  const auto put = [&](const std::filesystem::path& name, std::string_view text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.write(name.string(), text);
  };
  const int processors = machine_processors(root.path());
  put("proc/self/cgroup", "0::/outer/inner\n");
  put("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(machine_processors(root.path()), processors);
  put("sys/fs/cgroup/outer/cpu.max", "50000 100000\n");
  put("sys/fs/cgroup/memory.max", "4096\n");
  EXPECT_EQ(machine_processors(root.path()), 1);
  EXPECT_EQ(machine_memory(root.path()), 4096);

  put("proc/self/cgroup", "5:cpuset:/outer\n4:cpu,cpuacct:/job\n3:memory:/job\n");
  put("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "8192\n");
  EXPECT_EQ(machine_processors(root.path()), processors);
  put("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(machine_processors(root.path()), 1);
  EXPECT_EQ(machine_memory(root.path()), 8192);
}

TEST(Parallel, RethrowsAndCarriesOn) {
  set_thread_count(3);
  EXPECT_THAT(
      [] {
        parallel_for(50, [](Index i) {
          if (i == 20) fail("task {}", i);
        });
      },
      FailsWith("task 20"));
  // Long enough for the workers to fall asleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::atomic<Index> total = 0;
  parallel_ranges(10, 4, [&](Index first, Index count) { total += first * count; });
  EXPECT_EQ(total, 4 * 4 + 8 * 2);
  set_thread_count(0);
}

TEST(Matrix, StartsZeroedAndAlignedAtAnySize) {
  for (const Index rows : {3, 3000}) {
    const Matrix matrix(rows, 257);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(matrix[rows - 1]) % 64, 0);
    EXPECT_EQ(matrix[rows - 1][256], 0);
  }
}

TEST(Files, StayReadableAfterReleaseAndNameTheirFaults) {
  const TempFolder folder;
  const MappedFile file(folder.write("a", "abc"));
  file.release(file.bytes().subspan(1));
  EXPECT_EQ(file.bytes()[2], std::byte{'c'});
  EXPECT_THAT([&] { MappedFile(folder / "absent"); }, FailsWith("absent", "No such file"));
  EXPECT_THAT([&] { read_file(folder / "a", 2); }, FailsWith("/a", "limit of 2"));
}

TEST(Progress, AStoppedReporterEndsParallelWork) {
  Reporter reporter;
  const ReporterScope scope(&reporter);
  std::atomic<int> done = 0;
  const auto task = [&](Index) {
    if (++done == 5) reporter.stop();
  };
  EXPECT_THROW(parallel_for(100000, task), Setback);
  EXPECT_LT(done, 5 + 2 * thread_count());
}

TEST(Progress, EstimatesTheTimeLeft) {
  struct Recorder : Reporter {
    void progress(std::string_view, double done, double left) override {
      fraction = done, seconds_left = left;
    }
    void finished(std::string_view task, double) override { ended = task; }
    double fraction = 0;
    double seconds_left = 0;
    std::string ended;
  } recorder;
  {
    const ReporterScope scope(&recorder);
    Progress progress("counting", 4);
    std::this_thread::sleep_for(std::chrono::milliseconds(210));
    progress.advance(1);
  }
  EXPECT_EQ(recorder.fraction, 0.25);
  EXPECT_GE(recorder.seconds_left, 0.63);
  EXPECT_EQ(recorder.ended, "counting");
}

}  // namespace
}  // namespace bitmill
