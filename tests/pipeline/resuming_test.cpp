#include "base/machine.h"
#include "base/memory_cap.h"
#include "pipeline/quantizing.h"
#include "support/notices.h"

namespace bitmill {
namespace {

class Resuming : public Quantize {
 protected:
  Resuming() {
    use({.layers = 2, .width = 64, .ffn_width = 96});
    options_.targets = {"Q4_0"};
    options_.output = outputs_ / "out.gguf";
  }

  // Stops a run as the named task starts.
  void interrupt_at(const std::string& fatal) const {
    Listener listener;
    listener.on_start = [&](const std::string& task) {
      if (task.starts_with(fatal)) throw Setback("interrupted");
    };
    EXPECT_THROW(run(), Setback);
  }

  std::vector<std::string> tasks_of_a_run(std::string& bytes) {
    std::vector<std::string> tasks;
    Listener listener;
    listener.on_start = [&](const std::string& task) { tasks.push_back(task); };
    bytes = run_for_bytes();
    return tasks;
  }
};

TEST_F(Resuming, FinishedStagesAreNotRepeatedAndTheBytesAreTheSame) {
  const std::string unbroken = run_for_bytes();
  for (const auto& [fatal, tasks] : {std::pair{"Fitting", 2}, {"Checking", 1}}) {
    fs::remove(options_.output);
    interrupt_at(fatal);
    EXPECT_THAT(output_names(), testing::ElementsAre("out.gguf.partial"));
    std::string bytes;
    EXPECT_THAT(tasks_of_a_run(bytes), testing::SizeIs(tasks));
    EXPECT_EQ(bytes, unbroken);
    EXPECT_THAT(output_names(), testing::ElementsAre("out.gguf"));
  }
}

TEST_F(Resuming, WorkForOtherInputsOrOptionsIsNeverMixedIn) {
  const std::vector<std::function<void()>> changes{
      [&] { use({.layers = 2, .width = 64, .ffn_width = 96, .seed = 2}); },
      [&] { options_.calibration.tokens = 200; },
      [&] { options_.mix.tensor_types = {"ffn_up=IQ4_NL"}; },
      [&] { options_.method = Method::kGptq; },
      [&] { fs::remove(outputs_ / "out.gguf.partial" / "result"); }};
  options_.replace = true;
  for (const auto& make_change : changes) {
    interrupt_at("Checking");
    make_change();
    const std::string resumed = run_for_bytes();
    EXPECT_EQ(resumed, run_for_bytes());
  }
}

TEST_F(Resuming, AMistakenCommandLeavesTheWorkAlone) {
  interrupt_at("Checking");
  options_.mix.tensor_types = {"nothing=Q8_0"};
  EXPECT_THAT([&] { run(); }, FailsWith("matches no tensor"));
  options_.mix.tensor_types = {};
  EXPECT_THAT(notices_of([&] { run(); }), testing::HasSubstr("Going on"));
}

using MemoryLimit = Resuming;

TEST_F(MemoryLimit, TensorsInPagesGiveTheSameBytes) {
  use({.layers = 1, .width = 64, .ffn_width = 1056, .vocabulary = 60000, .tied = true});
  options_.check = false;
  options_.calibration.files = {inputs_.write("text.txt", std::string(200, 'a') + " the end")};
  const std::string whole = run_for_bytes();
  options_.dry_run = true;
  options_.memory = quantize(options_).forecast.value().peak_bytes - 1;
  EXPECT_LT(quantize(options_).forecast.value().peak_bytes, options_.memory);
  options_.dry_run = false;
  EXPECT_EQ(run_for_bytes(), whole);
}

TEST_F(MemoryLimit, OnlyTheAutomaticMethodGivesWay) {
  use({.layers = 1, .width = 64, .ffn_width = 4096});
  options_.dry_run = true;
  options_.memory = 150'000'000;
  EXPECT_THAT(notices_of([&] { run(); }), testing::HasSubstr("errors are not fed back"));
  options_.method = Method::kGptq;
  EXPECT_THAT([&] { run(); }, FailsWith("--memory allows 150 MB"));
  EXPECT_GT(machine_memory(), options_.memory);
}

}  // namespace
}  // namespace bitmill
