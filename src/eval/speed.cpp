#include "eval/speed.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "kernels/limits.h"
#include "model/engine.h"
#include "model/export.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// The best rate of a few runs of `work(thread)`, which returns how much it did, on all threads.
template <class Work>
double best_rate(const Work& work) {
  double best = 0;
  std::vector<double> done(thread_count());
  for (int run = 0; run < 8; ++run) {
    const Stopwatch clock;
    parallel_for(std::ssize(done), [&](Index thread) { done[thread] = work(thread); });
    best = std::max(best, std::accumulate(done.begin(), done.end(), 0.0) / clock.seconds());
  }
  return best;
}

// The work of one step through the model.
struct Workload {
  Index weight_bytes = 0;
  Index layer_weights = 0;
  Index head_weights = 0;
  Storage storage = Storage::kF32;

  explicit Workload(const Checkpoint& model) {
    const Tensor& head = head_tensor(model);
    weight_bytes = head.bytes();
    head_weights = head.elements();
    for (const Tensor& tensor : model.tensors) {
      if (role_of(tensor.name).layer < 0 || !is_quantizable(tensor)) continue;
      weight_bytes += tensor.bytes();
      layer_weights += tensor.elements();
      storage = std::max(storage, tensor.format->storage);
    }
  }
};

// Reading is timed on as many bytes as the model has, so that caches help it as much.
MachineLimits measure_limits(const Workload& work) {
  const LimitKernels& kernels = dispatch<LimitKernels>();
  const Index share =
      round_up(std::min(work.weight_bytes, Index{1} << 30) / thread_count() + 1, 64);
  Buffer<std::byte> memory(share * thread_count());
  parallel_for(thread_count(),
               [&](Index thread) { std::memset(&memory[thread * share], 1, share); });
  const double read = best_rate([&](Index thread) {
    kernels.read({&memory[thread * share], static_cast<std::size_t>(share)});
    return static_cast<double>(share);
  });
  auto multiply =
      work.storage == Storage::kBF16 ? kernels.multiply_bfloat16 : kernels.multiply_floats;
  if (work.storage == Storage::kBlocks) multiply = kernels.multiply_bytes;
  return {read, best_rate([&](Index) { return multiply(200000); })};
}

class Bench {
 public:
  Bench(const Checkpoint& model, const SpeedOptions& options, const Workload& work,
        const MachineLimits& limits)
      : engine_(model),
        sequence_(engine_.config()),
        options_(options),
        work_(work),
        limits_(limits) {
    if (options.depth > 0) feed(options.depth);
  }

  // `steps` steps of `tokens` tokens.
  SpeedTest run(Index steps, Index tokens, Progress& progress) {
    sequence_.truncate(options_.depth);
    sequence_.reserve(options_.depth + steps * tokens);
    feed(tokens);  // To warm up.
    std::vector<float> rates;
    for (Index repetition = 0; repetition < options_.repetitions; ++repetition) {
      sequence_.truncate(options_.depth);
      const Stopwatch clock;
      for (Index step = 0; step < steps; ++step) feed(tokens);
      rates.push_back(static_cast<float>(static_cast<double>(steps * tokens) / clock.seconds()));
      progress.advance(1);
    }
    const Estimate rate = estimate(rates);
    const ModelConfig& config = engine_.config();
    const Index seen = options_.depth + steps * tokens / 2;
    const Index attention_weights = 2 * seen * config.heads * config.head_size * config.layers;
    const auto per_token = [&](Index per_step) {
      return static_cast<double>(per_step) / static_cast<double>(tokens);
    };
    const double bytes = per_token((work_.weight_bytes + seen * Sequence::bytes_per_token(config)) *
                                   ceil_div(tokens, kBatchTokens));
    const double operations =
        2 * per_token((work_.layer_weights + attention_weights) * tokens + work_.head_weights);
    return {.prompt = 0,
            .generation = 0,
            .tokens_per_second = rate.mean,
            .standard_deviation = rate.standard_error * std::sqrt(rates.size()),
            .bytes_per_second = bytes * rate.mean,
            .operations_per_second = operations * rate.mean,
            .limit_tokens_per_second = std::min(limits_.read_bytes_per_second / bytes,
                                                limits_.operations_per_second / operations)};
  }

 private:
  void feed(Index count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % engine_.config().vocabulary);
    const Feed feed{&sequence_, tokens};
    engine_.advance({&feed, 1});
  }

  Engine engine_;
  Sequence sequence_;
  const SpeedOptions& options_;
  const Workload& work_;
  const MachineLimits& limits_;
  std::mt19937_64 random_;
};

}  // namespace

SpeedReport measure_speed(const Checkpoint& model, const SpeedOptions& options) {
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
  const Workload work(model);
  SpeedReport report{measure_limits(work), {}};
  Progress progress("Timing", static_cast<double>(std::ssize(tests) * options.repetitions));
  Bench bench(model, options, work, report.limits);
  for (const auto& [prompt, generation] : tests) {
    SpeedTest& test = report.tests.emplace_back(
        bench.run(std::max<Index>(generation, 1), std::max<Index>(prompt, 1), progress));
    test.prompt = prompt;
    test.generation = generation;
  }
  return report;
}

}  // namespace bitmill
