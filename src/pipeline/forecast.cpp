#include "pipeline/forecast.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/memory_cap.h"
#include "base/parallel.h"
#include "eval/compare.h"
#include "formats/grid.h"
#include "model/engine.h"
#include "model/export.h"
#include "pipeline/continuations.h"
#include "pipeline/quantized_copy.h"
#include "pipeline/rates.h"

namespace bitmill {
namespace {

constexpr double kFloatBytes = sizeof(float);

double real(Index count) { return static_cast<double>(count); }

// One stage of the run. Stages follow each other, so their seconds add up and their bytes do not.
struct Cost {
  double seconds = 0;
  double bytes = 0;
};

// The program, its libraries and a tokenizer.
constexpr double kFixedBytes = 60e6;

// Reading every tensor, and rounding it once for each type that it is to have.
Cost rounding_cost(const Checkpoint& source, std::span<const Job> jobs, Rates& rates) {
  Cost cost;
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    const Tensor& tensor = source.tensors[i];
    const double weights = real(tensor.elements());
    // Mapping a page costs about as much as filling a fresh one, and decoding as encoding.
    cost.seconds += real(tensor.bytes()) / rates.bytes_written() +
                    weights * rates.seconds_per_weight(float_format(Storage::kBF16), 0, false);
    std::set<std::pair<const Format*, bool>> done;
    for (const Job& job : jobs) {
      const TensorInfo& target = job.plan.tensors[i];
      cost.seconds += real(target.bytes()) / rates.bytes_written();
      if (target.format == tensor.format ||
          !done.emplace(target.format, job.approach.calibrates).second) {
        continue;
      }
      const bool feeds_back = job.approach.feeds_back() &&
                              (role_of(tensor.name).layer >= 0 || &tensor == &head_tensor(source));
      cost.seconds += weights * rates.seconds_per_weight(*target.format, tensor.cols(), feeds_back);
    }
    // Each thread has a slab as it is stored, as floats, transposed, and as errors and codes.
    cost.bytes =
        std::max(cost.bytes, 4 * kFloatBytes * real(thread_count() * kSlabRows * tensor.cols()));
  }
  return cost;
}

Index count_tiles(std::span<const Job> jobs) {
  std::set<const Format*> formats;
  for (const Job& job : jobs) {
    for (const TensorInfo& tensor : job.plan.tensors) {
      if (job.approach.needs_hessians() && !tensor.format->is_float())
        formats.insert(tensor.format);
    }
  }
  std::set<Index> tiles;
  for (const Format* format : formats) tiles.insert(make_grid(*format)->tile());
  // A trellis keeps further copies of the Hessian.
  return std::ssize(tiles) + (std::ranges::any_of(formats, &Format::is_trellis) ? 3 : 0);
}

// Weighted by length, as the tokens are.
double mean_length(std::span<const Text> texts) {
  double squares = 0;
  for (const Text& text : texts) squares += std::pow(real(std::ssize(text)), 2);
  return squares / real(token_count(texts));
}

// The costs of the stages that run the model.
class Passes {
 public:
  Passes(const Checkpoint& source, Rates& rates)
      : source_(source),
        config_(read_config(source)),
        rates_(rates),
        stored_(source.tensors.begin(), source.tensors.end()) {}

  Cost generation(Index tokens) {
    const MemoryCap whole_matrices(0);
    const ContinuationBatch batch = continuation_batch(config_, config_.context);
    const Matrices compact = matrices(stored_, load_compact, batch.texts);
    const Format& typical = fitting_format(*find_format("Q4_K"), config_.width);
    // Sampling reads each logit about as often as rounding reads a weight.
    const double roundings = compact.weights + real(tokens * config_.vocabulary);
    return {real(tokens) * (compact.layer_seconds + compact.head_seconds +
                            attention_seconds(real(batch.length))) +
                roundings * rates_.seconds_per_weight(typical, 0, false),
            compact.layer_bytes + compact.head_bytes + table_bytes() +
                real(batch.texts * batch.length * Sequence::bytes_per_token(config_)) +
                kFloatBytes * real(batch.texts * config_.vocabulary)};
  }

  // With error feedback, each Hessian is factored once for each size of tile.
  Cost calibration(std::span<const Text> texts, Index generated, Index factors) {
    const double tokens = real(token_count(texts) + generated);
    const Matrices draft = matrices(stored_, load_draft, kBatchTokens);
    Cost cost{tokens * (draft.layer_seconds + attention_seconds(mean_length(texts))) +
                  draft.weights * rates_.seconds_per_weight(*find_format("Q8_0"), 0, false),
              draft.layer_bytes / real(config_.layers) + scratch_bytes()};
    if (factors > 0) {
      const std::array inputs = input_widths();
      for (const Index cols : inputs) {
        const double pairs = real(cols * cols);
        cost.seconds += real(config_.layers) * pairs *
                        (tokens / rates_.hessian_operations() +
                         real(factors * cols) / 3 / rates_.float_operations());
        cost.bytes += kFloatBytes * pairs;
      }
      cost.bytes += kFloatBytes * real(factors) * std::pow(real(std::ranges::max(inputs)), 2);
    }
    cost.bytes = std::max(cost.bytes, table_bytes()) + kFloatBytes * tokens * real(config_.width);
    return cost;
  }

  // Forward and back. `length` is the texts' mean.
  Cost gradients(double tokens, double length) {
    const Matrices draft = matrices(stored_, load_draft, kBatchTokens);
    const double width = real(config_.width);
    const double products = 2 * draft.weights + 3 * real(config_.layers) * width * width;
    return {tokens * (2 * draft.layer_seconds + draft.head_seconds + 5 * attention_seconds(length) +
                      products / rates_.hessian_operations()),
            draft.head_bytes + table_bytes() + 3 * draft.layer_bytes / real(config_.layers) +
                10 * scratch_bytes() + kFloatBytes * (3 * tokens + 6 * width) * width};
  }

  // For one file. Each half of a layer runs three times, and each Hessian is factored twice.
  Cost fitting(double tokens, double length) {
    const Matrices draft = matrices(stored_, load_draft, kBatchTokens);
    const double width = real(config_.width);
    Cost cost{3 * tokens * (draft.layer_seconds + attention_seconds(length))};
    for (const Index count : input_widths()) {
      const double cols = real(count);
      const double pairs = std::pow(cols + width, 2);
      cost.seconds += real(config_.layers) *
                      (tokens * pairs / rates_.hessian_operations() +
                       cols * cols * (2 * cols / 3 + 2 * width) / rates_.float_operations());
      cost.bytes = std::max(cost.bytes, kFloatBytes * (pairs + cols * cols + 4 * cols * width));
    }
    cost.bytes += draft.layer_bytes / real(config_.layers) + 3 * scratch_bytes() +
                  2 * kFloatBytes * tokens * width;
    return cost;
  }

  Cost check(std::span<const Text> texts, std::span<const Job> jobs) {
    const double tokens = real(token_count(texts));
    std::vector<Matrices> models{matrices(stored_, load_as_floats, kLogitRows)};
    for (const Job& job : jobs) {
      models.push_back(matrices(job.plan.tensors, load_as_stored, kLogitRows));
    }
    Cost cost{0, models[0].layer_bytes / real(config_.layers)};
    for (const Matrices& model : models) {
      cost.seconds += tokens * (model.layer_seconds + model.head_seconds +
                                attention_seconds(mean_length(texts))) +
                      (model.layer_bytes + model.head_bytes) / rates_.bytes_written();
      cost.bytes +=
          model.head_bytes + scratch_bytes() +
          kFloatBytes * (tokens * real(config_.width) + real(kLogitRows * config_.vocabulary));
    }
    return cost;
  }

 private:
  // Seconds are for one token.
  struct Matrices {
    double weights = 0;
    double layer_seconds = 0;
    double layer_bytes = 0;
    double head_seconds = 0;
    double head_bytes = 0;
  };

  Matrices matrices(std::span<const TensorInfo> tensors, const LoadWeights& load, Index batch) {
    Matrices all;
    std::map<const Format*, Rates::Running> known;
    for (const TensorInfo& tensor : tensors) {
      const bool is_head = tensor.name == head_tensor(source_).name;
      if (!is_quantizable(tensor) || (!is_head && role_of(tensor.name).layer < 0)) continue;
      const auto [entry, is_new] = known.try_emplace(tensor.format);
      if (is_new) entry->second = rates_.running(*tensor.format, load, batch);
      double weights = real(tensor.elements());
      all.weights += weights;
      // A stack of experts is loaded whole, and a token goes through few of them.
      const bool is_stack = tensor.shape.size() > 2;
      const Index held = is_stack ? tensor.rows() : rows_held(tensor);
      (is_head ? all.head_bytes : all.layer_bytes) +=
          real(held * tensor.cols()) * entry->second.bytes_per_weight;
      if (is_stack) weights *= real(config_.experts_used) / real(config_.experts);
      (is_head ? all.head_seconds : all.layer_seconds) +=
          2 * weights / entry->second.operations_per_second;
    }
    return all;
  }

  // For one token, which sees the keys and the values of half its text.
  double attention_seconds(double length) const {
    return 2 * length * real(config_.layers * config_.heads * config_.head_size) /
           rates_.float_operations();
  }

  // What attention and the feed-forward block read, and what each gives its last matrix.
  std::array<Index, 4> input_widths() const {
    return {config_.width, config_.heads * config_.head_size, config_.width, config_.ffn_width};
  }

  double table_bytes() const {
    const Tensor& table = source_.at("token_embd.weight");
    return real(rows_held(table) * table.row_bytes());
  }

  // A batch's activations inside one layer.
  double scratch_bytes() const {
    return kFloatBytes * real(kBatchTokens * (config_.ffn_width + 5 * config_.width));
  }

  const Checkpoint& source_;
  ModelConfig config_;
  Rates& rates_;
  std::vector<TensorInfo> stored_;
};

// The survey, and then each file's fitting and tuning.
Cost refining_cost(Passes& passes, const Workload& work, double length) {
  const Index all = token_count(work.calibration_texts) + work.generated_tokens;
  Cost cost;
  for (const Job& job : work.jobs) {
    if (!job.approach.refines()) continue;
    const double tuned = real(job.approach.tuning_tokens(all));
    if (cost.seconds == 0) cost = passes.gradients(real(all) - tuned, length);
    const Cost fitting = passes.fitting(real(all) - tuned, length);
    // Tuning also runs the original, and prepares the weights again for each short step.
    cost.seconds += fitting.seconds + 1.7 * passes.gradients(tuned, length).seconds;
    cost.bytes = std::max(cost.bytes, fitting.bytes);
  }
  return cost;
}

}  // namespace

Forecast forecast(const Checkpoint& source, const Workload& work) {
  const DeviceScope scope(cpu_device());
  // The program, the metadata and the tokenizer, which the real run holds too.
  const double held = kFixedBytes;
  const bool runs =
      !work.calibration_texts.empty() || !work.check_texts.empty() || work.trial_tokens > 0;
  Rates rates(runs ? read_config(source).width : 0);
  const Cost rounding = rounding_cost(source, work.jobs, rates);
  Cost generation;
  Cost calibration;
  Cost check;
  if (runs) {
    Passes passes(source, rates);
    if (work.generated_tokens > 0) generation = passes.generation(work.generated_tokens);
    const double length =
        work.calibration_texts.empty() ? real(kBatchTokens) : mean_length(work.calibration_texts);
    if (std::ranges::any_of(work.jobs, [](const Job& job) { return job.approach.refines(); })) {
      calibration = refining_cost(passes, work, length);
    } else if (!work.calibration_texts.empty()) {
      calibration =
          passes.calibration(work.calibration_texts, work.generated_tokens, count_tiles(work.jobs));
    }
    if (work.trial_tokens > 0)
      calibration.seconds += passes.gradients(real(work.trial_tokens), length).seconds;
    if (!work.check_texts.empty()) check = passes.check(work.check_texts, work.jobs);
  }
  return {generation.seconds, calibration.seconds, rounding.seconds, check.seconds,
          std::llround(held + rounding.bytes +
                       std::max({generation.bytes, calibration.bytes, check.bytes}))};
}

}  // namespace bitmill
