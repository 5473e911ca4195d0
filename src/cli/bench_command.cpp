#include "base/parallel.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "model/random_model.h"
#include "simd/isa.h"

namespace bitmill::cli {

void bench_command(const BenchOptions& options, const JsonSink& json) {
  Checkpoint model = open_checkpoint(options.model);
  if (!options.target.empty()) {
    const Plan plan = make_plan(model, find_preset(options.target), {}, /*has_importance=*/true);
    std::ranges::transform(plan.tensors, model.tensors.begin(), random_tensor);
  }
  const std::vector<SpeedTest> results = measure_speed(model, options.speed);
  if (json) {
    Document tests = Document::array();
    for (const SpeedTest& test : results) {
      tests.push_back({{"n_prompt", test.prompt},
                       {"n_gen", test.generation},
                       {"n_depth", options.speed.depth},
                       {"n_threads", thread_count()},
                       {"isa", isa_name(active_isa())},
                       {"device", active_device().name()},
                       {"avg_ts", test.tokens_per_second},
                       {"stddev_ts", test.standard_deviation},
                       {"gb_s", test.bytes_per_second / 1e9},
                       {"gop_s", test.operations_per_second / 1e9},
                       {"limit_ts", test.limit_tokens_per_second},
                       {"limit_gb_s", test.limits.read_bytes_per_second / 1e9},
                       {"limit_gop_s", test.limits.operations_per_second / 1e9}});
    }
    send(json, tests);
    return;
  }
  fmt::print("{}\n{:>36}{:>20}{:>20}{:>14}\n", active_device().name(), "tokens/s", "GB/s / limit",
             "Gop/s / limit", "of the limit");
  for (const SpeedTest& test : results) {
    fmt::print("{:<16}{:>20}{:>20}{:>20}{:>13.0f}%\n",
               test.prompt > 0 ? fmt::format("prompt {}", test.prompt)
                               : fmt::format("generate {}", test.generation),
               fmt::format("{:.1f} ± {:.1f}", test.tokens_per_second, test.standard_deviation),
               fmt::format("{:.1f} / {:.1f}", test.bytes_per_second / 1e9,
                           test.limits.read_bytes_per_second / 1e9),
               fmt::format("{:.0f} / {:.0f}", test.operations_per_second / 1e9,
                           test.limits.operations_per_second / 1e9),
               100 * test.tokens_per_second / test.limit_tokens_per_second);
  }
}

}  // namespace bitmill::cli
