#include "model/forward.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"

namespace bitmill {
namespace {

const Norm* if_present(const Norm& norm) { return norm.present() ? &norm : nullptr; }

void keep_rows(Device& device, MatrixView& matrix, const std::vector<Index>& kept) {
  for (Index i = 0; i < std::ssize(kept); ++i) {
    if (kept[i] != i) device.copy(matrix.row_range(kept[i], 1), matrix.row_range(i, 1));
  }
  matrix.rows = std::ssize(kept);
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

Forward::Forward(const Checkpoint& checkpoint) : config_(read_config(checkpoint)) {
  if (config_.head_size > kLargestHeadSize) {
    fail("{}: heads of size {} are beyond the limit of {}", checkpoint.origin, config_.head_size,
         kLargestHeadSize);
  }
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

void Forward::project(const Projection& projection, ConstMatrixView input,
                      std::span<const Target> targets) {
  std::array<Product, 3> products;
  const std::size_t count = projection.matrices.size();
  for (std::size_t i = 0; i < count; ++i) {
    const Linear& linear = projection.matrices[i];
    products[i] = {&linear.weights, linear.bias.empty() ? nullptr : linear.bias.data(),
                   targets[i].out, targets[i].finish};
  }
  if (!observer_ && !projection.rotation.present()) {
    return device_.multiply(input, if_present(projection.norm), {products.data(), count});
  }
  input = prepare(projection, input);
  if (observer_) observer_(projection, input);
  device_.multiply(input, nullptr, {products.data(), count});
}

Rotation Forward::rotation_up_to(Index positions) {
  if (config_.positions == Positions::kLearned) return {};
  const Index pairs = std::ssize(config_.rope_frequencies);
  const bool adjacent = config_.positions == Positions::kRotateAdjacent;
  const Index distance = adjacent ? 1 : pairs;
  if (positions > cosines_.rows()) {
    const Index rows = std::max(positions, 2 * cosines_.rows());
    cosines_ = Matrix(rows, config_.head_size);
    sines_ = Matrix(rows, config_.head_size);
    parallel_ranges(rows, 64, [&](Index first, Index count) {
      for (Index position = first; position < first + count; ++position) {
        float* cosines = cosines_[position];
        float* sines = sines_[position];
        std::fill_n(cosines, config_.head_size, 1.0F);
        for (Index pair = 0; pair < pairs; ++pair) {
          const float angle = static_cast<float>(position) * config_.rope_frequencies[pair];
          const Index low = adjacent ? 2 * pair : pair;
          cosines[low] = cosines[low + distance] = config_.rope_magnitude * std::cos(angle);
          sines[low + distance] = config_.rope_magnitude * std::sin(angle);
          sines[low] = -sines[low + distance];
        }
      }
    });
    cosines_ = device_.to_device(std::move(cosines_));
    sines_ = device_.to_device(std::move(sines_));
  }
  return {cosines_.view(), sines_.view(), distance};
}

void Forward::attend(const Layer& layer, std::span<const Segment> segments,
                     ConstMatrixView states) {
  const Index query_width = config_.heads * config_.head_size;
  const Index key_width = config_.kv_heads * config_.head_size;
  heads_.reshape(states.rows, query_width + 2 * key_width);
  attended_.reshape(states.rows, query_width);
  const MatrixView queries = heads_.view().col_range(0, query_width);
  const MatrixView keys = heads_.view().col_range(query_width, key_width);
  const MatrixView values = heads_.view().col_range(query_width + key_width, key_width);
  const bool fused = layer.attention_in.matrices.size() == 1;
  project(layer.attention_in, states,
          std::array{Target{fused ? heads_.view() : queries, Finish::kStore},
                     Target{keys, Finish::kStore}, Target{values, Finish::kStore}});
  Index positions = 0;
  for (const Segment& segment : segments) {
    positions = std::max(positions, segment.position + segment.tokens);
  }
  attention_ = {.queries = queries,
                .keys = keys,
                .values = values,
                .out = attended_.view(),
                .head_size = config_.head_size,
                .segments = segments,
                .rotation = rotation_up_to(positions),
                .query_norm = if_present(layer.query_norm),
                .key_norm = if_present(layer.key_norm)};
  device_.attend(attention_);
}

void Forward::run_layer(const Layer& layer, std::span<const Segment> segments, MatrixView states,
                        const std::vector<Index>* kept) {
  run_attention(layer, segments, states, kept);
  run_feed_forward(layer, kept == nullptr ? states : states.row_range(0, std::ssize(*kept)));
}

void Forward::run_attention(const Layer& layer, std::span<const Segment> segments,
                            MatrixView states, const std::vector<Index>* kept) {
  attend(layer, segments, states);
  MatrixView attended = attended_.view();
  if (kept != nullptr) {
    keep_rows(device_, attended, *kept);
    keep_rows(device_, states, *kept);
  }
  project(layer.attention_out, attended, std::array{Target{states, Finish::kAdd}});
}

void Forward::run_feed_forward(const Layer& layer, MatrixView states) {
  inner_.reshape(states.rows, config_.ffn_width);
  const bool gated = config_.feed_forward == FeedForward::kGatedSilu;
  project(layer.feed_forward_in, states,
          std::array{Target{inner_.view(), gated ? Finish::kSilu : Finish::kGelu},
                     Target{inner_.view(), Finish::kGate}});
  project(layer.feed_forward_out, inner_.view(), std::array{Target{states, Finish::kAdd}});
}

void Forward::run_head(const Projection& head, ConstMatrixView states, MatrixView logits) {
  if (device_.accelerator() == nullptr) {
    return project(head, states, std::array{Target{logits, Finish::kStore}});
  }
  logits_.reshape(logits.rows, logits.cols);
  project(head, states, std::array{Target{logits_.view(), Finish::kStore}});
  device_.copy(logits_.view(), logits);
}

}  // namespace bitmill
