#include "kernels/delta_rule.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/activations.h"
#include "kernels/path_support.simd.h"
#include "simd/isa.h"

namespace bitmill::BITMILL_ISA {
namespace {

// A matrix's columns are independent, so a strip of them meets all the tokens while it is in the
// first-level cache.
constexpr int kStripVectors = 4;
constexpr Index kStripCols = Index{kStripVectors} * kLanes;
static_assert(DeltaRule::kStateStrip % kStripCols == 0);

constexpr float kLengthEpsilon = 1e-6F;
// One head's part of successive rows is too scattered for the processor to foresee.
constexpr Index kTokensAhead = 4;

// One segment's part of the job.
struct Run {
  MatrixView inputs;
  MatrixView out;
  float* state;
};

// Convolves one head of the queries, keys or values, and gives the first two a length of one.
void convolve_head(const DeltaRule& rule, const Run& run, Index head) {
  thread_local Matrix history;  // The inputs before the run's, and then those.
  const Index size = rule.head_size;
  const Index earlier = rule.taps.rows() - 1;
  const MatrixView inputs = run.inputs.col_range(head * size, size);
  const MatrixView kept(run.state + rule.value_heads * rule.matrix_size() + head * size, earlier,
                        size, rule.channels());
  history.reshape(earlier + inputs.rows, size);
  for (Index i = 0; i < earlier; ++i) std::copy_n(kept[i], size, history[i]);
  for (Index token = 0; token < inputs.rows; ++token) {
    if (token + kTokensAhead < inputs.rows) prefetch(inputs[token + kTokensAhead], size);
    std::copy_n(inputs[token], size, history[earlier + token]);
    Floats squares{};
    each_vector(size, [&](Index i, Index left) BITMILL_INLINE_LAMBDA {
      Floats sum{};
      for (Index tap = 0; tap <= earlier; ++tap) {
        sum = fma(load_some(history[token + tap] + i, left),
                  load_some(rule.taps[tap] + head * size + i, left), sum);
      }
      sum = finished<Finish::kSilu>(sum, nullptr, 0);
      squares = fma(sum, sum, squares);
      store_some(inputs[token] + i, sum, left);
    });
    if (head >= 2 * rule.key_heads) continue;
    const float query_divisor = head < rule.key_heads ? static_cast<float>(size) : 1;
    dispatch<RowKernels>().scale(inputs.row(token), inputs[token],
                                 1 / std::sqrt((sum_of(squares) + kLengthEpsilon) * query_divisor));
  }
  for (Index i = 0; i < earlier; ++i) std::copy_n(history[inputs.rows + i], size, kept[i]);
}

// What one value head is given, side by side, with a row for each token.
struct HeadInputs {
  Matrix queries;
  Matrix keys;
  Matrix values;  // Padded with zeros to whole strips. The outputs take their place.
  std::vector<float> decays;
  std::vector<float> strengths;
};

void gather_head(const DeltaRule& rule, ConstMatrixView inputs, Index head, HeadInputs& own) {
  const Index size = rule.head_size;
  const Index query_col = head % rule.key_heads * size;
  const Index key_col = query_col + rule.key_heads * size;
  const Index value_col = (2 * rule.key_heads + head) * size;
  const Index strength_col = rule.channels() + rule.value_width() + head;
  own.queries.reshape(inputs.rows, size);
  own.keys.reshape(inputs.rows, size);
  own.values.reshape(inputs.rows, round_up(size, kStripCols));
  own.decays.resize(inputs.rows);
  own.strengths.resize(inputs.rows);
  for (Index token = 0; token < inputs.rows; ++token) {
    if (token + kTokensAhead < inputs.rows) {
      for (const Index col : {query_col, key_col, value_col})
        prefetch(inputs[token + kTokensAhead] + col, size);
    }
    const float* row = inputs[token];
    std::copy_n(row + query_col, size, own.queries[token]);
    std::copy_n(row + key_col, size, own.keys[token]);
    std::fill_n(std::copy_n(row + value_col, size, own.values[token]), own.values.cols() - size,
                0.0F);
    const float step = row[strength_col + rule.value_heads] + rule.step_biases[head];
    const float softened = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
    // Far above the subnormals, which are slow on some processors, and far below what counts.
    own.decays[token] = std::exp(std::max(rule.decay_rates[head] * softened, -40.0F));
    own.strengths[token] = 1 / (1 + std::exp(-row[strength_col]));
  }
}

// One pass over the strip corrects it, asks it this token's query, and asks it the next one's key.
void run_strip(HeadInputs& own, Index first_col, float* strip) {
  const Index tokens = own.keys.rows();
  const Index size = own.keys.cols();
  Floats recalled[kStripVectors] = {};
  for (Index i = 0; i < size; ++i) {
    const Floats key = broadcast(own.keys[0][i]);
    unroll<kStripVectors>([&](int j) BITMILL_INLINE_LAMBDA {
      recalled[j] = fma(load(strip + i * kStripCols + j * kLanes), key, recalled[j]);
    });
  }
  for (Index token = 0; token < tokens; ++token) {
    const float* queries = own.queries[token];
    const float* keys = own.keys[token];
    const float* next_keys = own.keys[std::min(token + 1, tokens - 1)];
    float* values = own.values[token] + first_col;
    const Floats decay = broadcast(own.decays[token]);
    Floats corrections[kStripVectors];
    Floats answers[kStripVectors] = {};
    unroll<kStripVectors>([&](int j) BITMILL_INLINE_LAMBDA {
      corrections[j] = (load(values + j * kLanes) - decay * recalled[j]) * own.strengths[token];
      recalled[j] = Floats{};
    });
    for (Index i = 0; i < size; ++i) {
      const Floats query = broadcast(queries[i]);
      const Floats key = broadcast(keys[i]);
      const Floats next_key = broadcast(next_keys[i]);
      unroll<kStripVectors>([&](int j) BITMILL_INLINE_LAMBDA {
        float* place = strip + i * kStripCols + j * kLanes;
        const Floats cell = fma(key, corrections[j], load(place) * decay);
        store(place, cell);
        answers[j] = fma(cell, query, answers[j]);
        recalled[j] = fma(cell, next_key, recalled[j]);
      });
    }
    unroll<kStripVectors>([&](int j)
                              BITMILL_INLINE_LAMBDA { store(values + j * kLanes, answers[j]); });
  }
}

void run_value_head(const DeltaRule& rule, const Run& run, Index head) {
  thread_local HeadInputs own;
  const Index size = rule.head_size;
  gather_head(rule, run.inputs, head, own);
  for (Index col = 0; col < size; col += kStripCols) {
    run_strip(own, col, run.state + head * rule.matrix_size() + col * size);
  }
  const ConstMatrixView gates = run.inputs.col_range(rule.channels() + head * size, size);
  for (Index token = 0; token < gates.rows; ++token) {
    if (token + kTokensAhead < gates.rows) prefetch(gates[token + kTokensAhead], size);
    dispatch<RowKernels>().normalize(rule.norm, own.values[token], own.values[token]);
    dispatch<ActivationKernels>().gate(Finish::kSilu, run.out.row(token).subspan(head * size, size),
                                       gates[token], own.values[token]);
  }
}

void run_rule(const DeltaRule& rule, std::span<const Segment> segments, MatrixView inputs,
              MatrixView out) {
  std::vector<Run> runs;
  Index first_row = 0;
  for (const Segment& segment : segments) {
    std::vector<float>& state = segment.cache->recurrent_state();
    if (segment.position == 0) state.assign(rule.state_size(), 0.0F);
    runs.push_back({inputs.row_range(first_row, segment.tokens),
                    out.row_range(first_row, segment.tokens), state.data()});
    first_row += segment.tokens;
  }
  const auto for_each_head = [&](Index heads, void (*step)(const DeltaRule&, const Run&, Index)) {
    parallel_for(std::ssize(runs) * heads,
                 [&](Index task) { step(rule, runs[task / heads], task % heads); });
  };
  for_each_head(rule.channels() / rule.head_size, convolve_head);
  for_each_head(rule.value_heads, run_value_head);
}

}  // namespace
}  // namespace bitmill::BITMILL_ISA

BITMILL_OFFER(DeltaKernels, run_rule)
