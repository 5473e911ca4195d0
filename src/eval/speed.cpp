#include "eval/speed.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "kernels/accelerator.h"
#include "model/engine.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The rate of `work(thread)`, which returns how much it did, on all threads at once.
template <class Work>
double rate_of(const Work& work) {
  std::vector<double> done(thread_count());
  const Stopwatch clock;
  parallel_for(std::ssize(done), [&](Index thread) { done[thread] = work(thread); });
  return std::accumulate(done.begin(), done.end(), 0.0) / clock.seconds();
}

// The work of one step through the model. Bytes are the file's, whatever their layout in memory.
struct Workload {
  Index weight_bytes = 0;
  Index layer_weights = 0;
  Index head_weights = 0;
  Storage storage = Storage::kF32;

  explicit Workload(const std::vector<const Weights*>& matrices) {
    for (const Weights* matrix : matrices) {
      const Index count = matrix->rows() * matrix->cols();
      weight_bytes += matrix->format().bytes_for(count);
      (matrix == matrices[0] ? head_weights : layer_weights) += count;
      storage = std::max(storage, matrix->format().storage);
    }
  }
};

// Reading is timed on the model's own weights, so that caches help it as much.
MachineLimits measure_limits(const std::vector<const Weights*>& matrices, Storage storage) {
  if (Accelerator* accelerator = active_device().accelerator())
    return accelerator->measure_limits(matrices);
  const LimitKernels& kernels = dispatch<LimitKernels>();
  const double read = rate_of([&](Index thread) {
    std::size_t total = 0;
    for (const Weights* matrix : matrices) {
      const std::size_t share = matrix->bytes().size() / thread_count() / 64 * 64;
      kernels.read(matrix->bytes().subspan(thread * share, share));
      total += share;
    }
    return static_cast<double>(total);
  });
  auto multiply = storage == Storage::kBF16 ? kernels.multiply_bfloat16 : kernels.multiply_floats;
  if (storage == Storage::kBlocks) multiply = kernels.multiply_bytes;
  return {read, rate_of([&](Index) { return multiply(200000); })};
}

class Bench {
 public:
  Bench(const Checkpoint& model, const SpeedOptions& options)
      : engine_(model), sequence_(engine_.config()), options_(options), work_(engine_.weights()) {
    if (options.depth > 0) feed(options.depth);
  }

  // `steps` steps of `tokens` tokens.
  SpeedTest run(Index steps, Index tokens, Progress& progress) {
    rewind();
    sequence_.reserve(options_.depth + steps * tokens);
    feed(tokens);  // To warm up.
    std::vector<float> rates;
    // On a shared machine the limits move, so they are measured between the runs.
    MachineLimits limits{};
    for (Index repetition = 0; repetition < options_.repetitions; ++repetition) {
      rewind();
      const Stopwatch clock;
      for (Index step = 0; step < steps; ++step) feed(tokens);
      rates.push_back(static_cast<float>(static_cast<double>(steps * tokens) / clock.seconds()));
      for (int i = 0; i < 2; ++i) {
        const MachineLimits now = measure_limits(engine_.weights(), work_.storage);
        limits.read_bytes_per_second =
            std::max(limits.read_bytes_per_second, now.read_bytes_per_second);
        limits.operations_per_second =
            std::max(limits.operations_per_second, now.operations_per_second);
      }
      progress.advance(1);
    }
    const Estimate rate = estimate(rates);
    const ModelConfig& config = engine_.config();
    const Index seen = options_.depth + steps * tokens / 2;
    const Index attending = config.layers - std::ranges::count(config.recurrent_layers, true);
    const Index attention_weights = 2 * seen * config.heads * config.head_size * attending;
    const Index cache_bytes =
        seen * Sequence::bytes_per_token(config) + Sequence::fixed_bytes(config);
    const auto per_token = [&](Index per_step) {
      return static_cast<double>(per_step) / static_cast<double>(tokens);
    };
    const double bytes =
        per_token((work_.weight_bytes + cache_bytes) * ceil_div(tokens, kBatchTokens));
    const double operations =
        2 * per_token((work_.layer_weights + attention_weights) * tokens + work_.head_weights);
    return {.prompt = 0,
            .generation = 0,
            .tokens_per_second = rate.mean,
            .standard_deviation = rate.standard_error * std::sqrt(rates.size()),
            .bytes_per_second = bytes * rate.mean,
            .operations_per_second = operations * rate.mean,
            .limits = limits,
            .limit_tokens_per_second = std::min(limits.read_bytes_per_second / bytes,
                                                limits.operations_per_second / operations)};
  }

 private:
  // A recurrent model runs all that is left again at its next step, which must not be timed.
  void rewind() {
    sequence_.truncate(std::max<Index>(options_.depth - 1, 0));
    if (options_.depth > 0) feed(1);
  }

  void feed(Index count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % engine_.config().vocabulary);
    const Feed feed{&sequence_, tokens};
    engine_.advance({&feed, 1});
  }

  Engine engine_;
  Sequence sequence_;
  const SpeedOptions& options_;
  Workload work_;
  std::mt19937_64 random_;
};

}  // namespace

std::vector<SpeedTest> measure_speed(const Checkpoint& model, const SpeedOptions& options) {
  std::vector<std::pair<Index, Index>> tests;
  for (const Index prompt : options.prompts) {
    if (prompt > 0) tests.emplace_back(prompt, 0);
  }
  for (const Index generation : options.generations) {
    if (generation > 0) tests.emplace_back(0, generation);
  }
  const Index context = read_config(model).context;
  for (const auto& [prompt, generation] : tests) {
    if (options.depth + prompt + generation > context) {
      fail("{}: its context is {} tokens, too short for a test of {}", model.origin, context,
           options.depth + prompt + generation);
    }
  }
  std::vector<SpeedTest> results;
  Progress progress("Timing", static_cast<double>(std::ssize(tests) * options.repetitions));
  Bench bench(model, options);
  for (const auto& [prompt, generation] : tests) {
    SpeedTest& test = results.emplace_back(
        bench.run(std::max<Index>(generation, 1), std::max<Index>(prompt, 1), progress));
    test.prompt = prompt;
    test.generation = generation;
  }
  return results;
}

}  // namespace bitmill
