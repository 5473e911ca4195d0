#include "model/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "model/projecting.h"
#include "simd/isa.h"

namespace bitmill {

void ExpertMixer::choose(const Experts& experts, ConstMatrixView scores, Index used) {
  choices_.resize(scores.rows * used);
  parallel_ranges(scores.rows, 32, [&](Index first, Index count) {
    std::vector<Index> order(scores.cols);
    for (Index token = first; token < first + count; ++token) {
      const float* own = scores[token];
      // A NaN goes first, so that it reaches the logits, and leaves the order well defined.
      const auto rank = [&](Index i) {
        return std::pair(std::isnan(own[i]) ? -INFINITY : -own[i], i);
      };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + used, {}, rank);
      const std::span chosen = std::span(choices_).subspan(token * used, used);
      float sum = 0;
      for (Index i = 0; i < used; ++i) {
        chosen[i] = {order[i], std::exp(own[order[i]] - own[order[0]]), 0};
        sum += chosen[i].weight;
      }
      for (Choice& choice : chosen) {
        choice.weight *= (experts.scales.empty() ? 1 : experts.scales[choice.expert]) / sum;
      }
    }
  });
  first_rows_.assign(scores.cols + 1, 0);
  for (Choice& choice : choices_) choice.row = first_rows_[choice.expert + 1]++;
  std::partial_sum(first_rows_.begin(), first_rows_.end(), first_rows_.begin());
  row_tokens_.resize(choices_.size());
  for (Index i = 0; i < std::ssize(choices_); ++i) {
    choices_[i].row += first_rows_[choices_[i].expert];
    row_tokens_[choices_[i].row] = i / used;
  }
}

void ExpertMixer::run_expert(const Experts& experts, Index index, FeedForward kind,
                             ConstMatrixView input) {
  const Expert& expert = experts.each[index];
  const Index first = first_rows_[index];
  const Index count = first_rows_[index + 1] - first;
  thread_local Matrix gathered;
  thread_local Matrix scratch;
  gathered.reshape(count, input.cols);
  for (Index i = 0; i < count; ++i)
    std::copy_n(input[row_tokens_[first + i]], input.cols, gathered[i]);
  const ConstMatrixView inner =
      multiply_and_activate(cpu_device(), expert.in, gathered.view(), nullptr, kind, scratch);
  multiply_all(cpu_device(), expert.out, inner, nullptr, outputs_.view().row_range(first, count),
               Finish::kStore);
  if (!records_) return;
  const auto add_squares = [&](ConstMatrixView rows, std::span<float> all) {
    for (Index i = 0; i < count; ++i) {
      dispatch<RowKernels>().add_products(all.subspan(index * rows.cols, rows.cols), rows[i],
                                          rows[i]);
    }
  };
  usage_.tokens[index] += static_cast<float>(count);
  add_squares(gathered.view(), usage_.input_squares);
  add_squares(inner, usage_.inner_squares);
}

void ExpertMixer::run(const Experts& experts, const ModelConfig& config, ConstMatrixView scores,
                      ConstMatrixView input, MatrixView out) {
  const Index used = config.experts_used;
  choose(experts, scores, used);
  outputs_.reshape(std::ssize(choices_), out.cols);
  if (records_) {
    usage_.tokens.resize(config.experts);
    usage_.input_squares.resize(config.experts * input.cols);
    usage_.inner_squares.resize(config.experts * experts.each[0].out.matrices[0].weights.cols());
  }
  const auto tokens_of = [&](Index expert) {
    return first_rows_[expert + 1] - first_rows_[expert];
  };
  std::vector<Index> busy;
  for (Index expert = 0; expert < config.experts; ++expert) {
    if (tokens_of(expert) > 0) busy.push_back(expert);
  }
  // The busiest go first, so that threads finish together.
  std::ranges::sort(busy, std::greater(), tokens_of);
  const auto run_busy = [&](Index i) { run_expert(experts, busy[i], config.feed_forward, input); };
  // With enough experts, each thread takes whole ones and never waits for another.
  if (std::ssize(busy) >= Index{4} * thread_count()) {
    parallel_for(std::ssize(busy), run_busy);
  } else {
    for (Index i = 0; i < std::ssize(busy); ++i) run_busy(i);
  }
  parallel_ranges(out.rows, 16, [&](Index first, Index count) {
    for (Index token = first; token < first + count; ++token) {
      std::ranges::fill(out.row(token), 0.0F);
      for (const Choice& choice : std::span(choices_).subspan(token * used, used)) {
        dispatch<RowKernels>().combine(out.row(token), out[token], 1, outputs_[choice.row],
                                       choice.weight);
      }
    }
  });
}

}  // namespace bitmill
