#include "model/forward.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/activations.h"
#include "model/projecting.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

const Norm* if_present(const Norm& norm) { return norm.present() ? &norm : nullptr; }

void keep_rows(Device& device, MatrixView& matrix, const std::vector<Index>& kept) {
  for (Index i = 0; i < std::ssize(kept); ++i) {
    if (kept[i] != i) device.copy(matrix.row_range(kept[i], 1), matrix.row_range(i, 1));
  }
  matrix.rows = std::ssize(kept);
}

// Of the rows that are kept.
std::vector<Token> tokens_of(std::span<const Segment> segments, const std::vector<Index>* kept) {
  std::vector<Token> tokens;
  for (const Segment& segment : segments)
    tokens.insert(tokens.end(), segment.ids, segment.ids + segment.tokens);
  if (kept == nullptr) return tokens;
  for (std::size_t i = 0; i < kept->size(); ++i) tokens[i] = tokens[(*kept)[i]];
  tokens.resize(kept->size());
  return tokens;
}

// On the processor.
template <class Step>
void for_each_token(Index tokens, const Step& step) {
  parallel_ranges(tokens, 16, [&](Index first, Index count) {
    for (Index token = first; token < first + count; ++token) step(token);
  });
}

void normalize_if_present(const Norm& norm, MatrixView rows) {
  if (norm.present()) cpu_device().normalize(norm, rows, rows);
}

// Null if an accelerator can do all that the model needs.
const char* step_for_processor_only(const Checkpoint& checkpoint, const ModelConfig& config) {
  if (config.experts > 0) return "experts";
  if (std::ranges::any_of(checkpoint.tensors, &InputRounding::present, &Tensor::inputs))
    return "rounded activations";
  if (!config.recurrent_layers.empty()) return "recurrent layers";
  if (config.window > 0) return "sliding windows";
  if (config.score_cap > 0 || config.logit_cap > 0) return "soft caps";
  if (config.attention_scale > 0 || config.embedding_scale != 1 || config.residual_scale != 1 ||
      config.logit_divisor != 1) {
    return "scaled attention, embeddings and logits";
  }
  if (config.rotated_size() != config.head_size || config.short_context > 0)
    return "partial or long RoPE";
  if (config.feed_forward != FeedForward::kGelu &&
      checkpoint.find("blk.0.ffn_gate.weight") == nullptr) {
    return "fused feed-forward matrices";
  }
  return nullptr;
}

}  // namespace

std::vector<std::vector<Excerpt>> make_batches(std::span<const Index> lengths) {
  std::vector<std::vector<Excerpt>> batches;
  Index room = 0;
  for (std::size_t run = 0; run < lengths.size(); ++run) {
    for (Index first = 0; first < lengths[run];) {
      if (room == 0) {
        batches.emplace_back();
        room = kBatchTokens;
      }
      const Index count = std::min(room, lengths[run] - first);
      batches.back().push_back({run, first, count});
      first += count;
      room -= count;
    }
  }
  return batches;
}

Forward::Forward(const Checkpoint& checkpoint)
    : config_(read_config(checkpoint)),
      origin_(checkpoint.origin),
      rotations_(config_.rope_frequencies, config_.rope_magnitude, config_.positions),
      long_rotations_(config_.long_rope_frequencies, config_.rope_magnitude, config_.positions),
      local_rotations_(config_.local_rope_frequencies, 1, config_.positions) {
  if (const Index size = std::max(config_.head_size, config_.local_head_size);
      size > kLargestHeadSize) {
    fail("{}: heads of size {} are beyond the limit of {}", origin_, size, kLargestHeadSize);
  }
  const char* step = step_for_processor_only(checkpoint, config_);
  if (step != nullptr && device_.accelerator() != nullptr) {
    fail("{}: it has {}, which only the processor can run; use --device cpu", origin_, step);
  }
  if (config_.layer_input_width > 0)
    layer_inputs_ = std::make_unique<LayerInputs>(checkpoint, config_);
}

ConstMatrixView Forward::prepare(const Projection& projection, ConstMatrixView input) {
  if (projection.norm.present()) {
    normalized_.reshape(input.rows, input.cols);
    device_.normalize(projection.norm, input, normalized_.view());
    input = normalized_.view();
  }
  if (projection.rotation.present()) {
    rotated_.reshape(input.rows, input.cols);
    device_.rotate(projection.rotation, input, rotated_.view());
    input = rotated_.view();
  }
  return input;
}

Forward::Input Forward::input_of(const Projection& projection, ConstMatrixView input) {
  if (!observer_ && !projection.rotation.present()) return {input, if_present(projection.norm)};
  input = prepare(projection, input);
  if (observer_) observer_(projection, input);
  return {input, nullptr};
}

void Forward::project(const Projection& projection, ConstMatrixView input, MatrixView out,
                      Finish finish) {
  const auto [rows, norm] = input_of(projection, input);
  multiply_all(device_, projection, rows, norm, out, finish);
}

ConstMatrixView Forward::activate(const Projection& projection, ConstMatrixView input) {
  const auto [rows, norm] = input_of(projection, input);
  return multiply_and_activate(device_, projection, rows, norm, config_.feed_forward, inner_);
}

void Forward::add_to_stream(const Projection& projection, ConstMatrixView input, const Norm& norm,
                            MatrixView states) {
  if (adds_plainly(norm)) return project(projection, input, states, Finish::kAdd);
  branch_.reshape(states.rows, states.cols);
  project(projection, input, branch_.view());
  add_branch(norm, states);
}

void Forward::add_branch(const Norm& norm, MatrixView states) {
  const RowKernels& kernels = dispatch<RowKernels>();
  for_each_token(states.rows, [&](Index token) {
    thread_local Buffer<float> normalized;
    const float* added = branch_[token];
    if (norm.present()) {
      kernels.normalize(norm, added, normalized.at_least(states.cols));
      added = normalized.data();
    }
    kernels.combine(states.row(token), states[token], 1, added, config_.residual_scale);
  });
}

Rotation Forward::rotation_for(const LayerConfig& layer, std::span<const Segment> segments) {
  if (!layer.rotates) return {};
  Index positions = 0;
  for (const Segment& segment : segments) {
    positions = std::max(positions, segment.position + segment.tokens);
  }
  RotationTable* table = config_.is_long(segments[0].text_length) ? &long_rotations_ : &rotations_;
  if (layer.window > 0 && !config_.local_rope_frequencies.empty()) table = &local_rotations_;
  return table->up_to(positions, layer.head_size);
}

// Texts that have different frequencies attend in different jobs.
void Forward::attend_in_groups(const LayerConfig& layer, const Attention& whole) {
  Index first_row = 0;
  for (std::span rest = whole.segments; !rest.empty();) {
    const bool is_long = config_.is_long(rest[0].text_length);
    std::size_t count = 0;
    Index rows = 0;
    while (count < rest.size() && config_.is_long(rest[count].text_length) == is_long)
      rows += rest[count++].tokens;
    attention_ = whole;
    for (ConstMatrixView* view : {&attention_.queries, &attention_.keys, &attention_.values}) {
      *view = view->row_range(first_row, rows);
    }
    attention_.out = whole.out.row_range(first_row, rows);
    attention_.segments = rest.first(count);
    attention_.rotation = rotation_for(layer, attention_.segments);
    device_.attend(attention_);
    first_row += rows;
    rest = rest.subspan(count);
  }
}

void Forward::attend(const Layer& layer, std::span<const Segment> segments) {
  const LayerConfig own = config_.layer(layer.index);
  const Index size = own.head_size;
  const Index query_width = config_.heads * size;
  const Index key_width = own.kv_heads * size;
  const MatrixView heads = heads_.view();
  const auto each_head = [&](const auto& step) {
    for_each_token(heads.rows, [&](Index token) {
      for (Index col = 0; col < query_width; col += size) step(token, col);
    });
  };
  attended_.reshape(heads.rows, query_width);
  MatrixView queries = heads.col_range(0, query_width);
  Index first_key = query_width;
  if (config_.gates_attention) {
    inner_.reshape(heads.rows, query_width);
    queries = inner_.view();
    each_head([&](Index token, Index col) {
      std::copy_n(heads[token] + 2 * col, size, queries[token] + col);
    });
    first_key *= 2;
  }
  const MatrixView keys = heads.col_range(own.shares_cache ? 0 : first_key, key_width);
  const bool has_values = !own.shares_cache && !own.keys_are_values;
  attend_in_groups(own,
                   {.queries = queries,
                    .keys = keys,
                    .values = has_values ? heads.col_range(first_key + key_width, key_width) : keys,
                    .out = attended_.view(),
                    .head_size = size,
                    .segments = segments,
                    .rotation = {},
                    .query_norm = if_present(layer.query_norm),
                    .key_norm = if_present(layer.key_norm),
                    .value_norm = if_present(layer.value_norm),
                    .scale = config_.attention_scale,
                    .cap = config_.score_cap,
                    .window = own.window,
                    .is_cached = own.shares_cache});
  if (!config_.gates_attention) return;
  each_head([&](Index token, Index col) {
    dispatch<ActivationKernels>().gate_by_sigmoid(attended_.view().row(token).subspan(col, size),
                                                  heads[token] + 2 * col + size);
  });
}

void Forward::run_layer(const Layer& layer, std::span<const Segment> segments, MatrixView states,
                        const std::vector<Index>* kept) {
  run_attention(layer, segments, states, kept);
  if (kept != nullptr) states.rows = std::ssize(*kept);
  run_feed_forward(layer, states);
  if (layer.input) add_layer_input(layer.index, *layer.input, tokens_of(segments, kept), states);
  if (layer.stream_scale == 1) return;
  for_each_token(states.rows, [&](Index token) {
    dispatch<RowKernels>().scale(states.row(token), states[token], layer.stream_scale);
  });
}

void Forward::run_attention(const Layer& layer, std::span<const Segment> segments,
                            MatrixView states, const std::vector<Index>* kept) {
  heads_.reshape(states.rows, layer.attention_in.outputs());
  project(layer.attention_in, states, heads_.view());
  if (layer.delta_rule) {
    attended_.reshape(states.rows, layer.delta_rule->value_width());
    dispatch<DeltaKernels>().run(*layer.delta_rule, segments, heads_.view(), attended_.view());
  } else {
    attend(layer, segments);
  }
  MatrixView attended = attended_.view();
  if (kept != nullptr) {
    keep_rows(device_, attended, *kept);
    keep_rows(device_, states, *kept);
  }
  add_to_stream(layer.attention_out, attended, layer.attention_out_norm, states);
}

void Forward::run_feed_forward(const Layer& layer, MatrixView states) {
  if (!layer.experts) {
    return add_to_stream(layer.feed_forward_out, activate(layer.feed_forward_in, states),
                         layer.feed_forward_out_norm, states);
  }
  const Experts& experts = *layer.experts;
  heads_.reshape(states.rows, config_.experts);
  project(experts.router, states, heads_.view());
  attended_.reshape(states.rows, states.cols);
  device_.normalize(experts.norm, states, attended_.view());
  branch_.reshape(states.rows, states.cols);
  mixer_.run(experts, config_, heads_.view(), attended_.view(), branch_.view());
  normalize_if_present(experts.out_norm, branch_.view());
  if (!layer.feed_forward_in.matrices.empty())
    add_shared_expert(layer, experts, states, attended_.view());
  add_branch(layer.feed_forward_out_norm, states);
}

void Forward::add_shared_expert(const Layer& layer, const Experts& experts, ConstMatrixView states,
                                ConstMatrixView normalized) {
  heads_.reshape(states.rows, states.cols);
  project(layer.feed_forward_out, activate(layer.feed_forward_in, states), heads_.view());
  normalize_if_present(experts.shared_out_norm, heads_.view());
  const RowKernels& kernels = dispatch<RowKernels>();
  for_each_token(states.rows, [&](Index token) {
    const float weight =
        experts.shared_gate.empty()
            ? 1
            : 1 / (1 + std::exp(-kernels.dot(experts.shared_gate, normalized[token])));
    kernels.combine(branch_.view().row(token), branch_[token], 1, heads_[token], weight);
  });
}

void Forward::add_layer_input(Index index, const LayerInput& input, std::span<const Token> tokens,
                              MatrixView states) {
  const ConstMatrixView own = layer_inputs_->look_up(index, input, tokens);
  heads_.reshape(states.rows, own.cols);
  project(input.gate, states, heads_.view());
  for_each_token(states.rows, [&](Index token) {
    dispatch<ActivationKernels>().gate(Finish::kGelu, heads_.view().row(token), heads_[token],
                                       own[token]);
  });
  add_to_stream(input.out, heads_.view(), input.out_norm, states);
}

void Forward::run_head(const Projection& head, ConstMatrixView states, MatrixView logits) {
  if (device_.accelerator() != nullptr) {
    logits_.reshape(logits.rows, logits.cols);
    project(head, states, logits_.view());
    return device_.copy(logits_.view(), logits);
  }
  project(head, states, logits);
  if (config_.logit_divisor == 1 && config_.logit_cap == 0) return;
  parallel_for(logits.rows, [&](Index token) {
    dispatch<RowKernels>().scale(logits.row(token), logits[token], 1 / config_.logit_divisor);
    if (config_.logit_cap > 0)
      dispatch<ActivationKernels>().soft_cap(logits.row(token), config_.logit_cap);
  });
}

}  // namespace bitmill
