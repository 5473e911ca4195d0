#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "model/layer.h"

namespace bitmill {

// Tokens that go through a layer together: enough to repay preparing its weights, few enough that
// their activations stay in the cache.
inline constexpr Index kBatchTokens = 512;

// Some tokens of one of several runs of tokens.
struct Excerpt {
  std::size_t run;
  Index first;
  Index count;
};

// Deals runs of the given lengths, in order, into batches of at most kBatchTokens.
std::vector<std::vector<Excerpt>> make_batches(std::span<const Index> lengths);

// Sees what some matrices are about to multiply, after their norm and rotation: a row for each
// token.
using Observer = std::function<void(const Projection&, ConstMatrixView input)>;

// The one forward pass. It owns only scratch space, so that its caller decides which layers are in
// memory and which tokens go together. `states` is the residual stream, a row for each token,
// on the device that was active when this was made.
class Forward {
 public:
  explicit Forward(const Checkpoint& checkpoint);

  const ModelConfig& config() const { return config_; }
  Device& device() const { return device_; }
  void set_observer(Observer observer) { observer_ = std::move(observer); }

  // With `kept` given, only those rows are finished, and they move to the top of `states`.
  void run_layer(const Layer& layer, std::span<const Segment> segments, MatrixView states,
                 const std::vector<Index>* kept = nullptr);

  // The two halves of a layer. Each adds to the stream what its last matrix gives.
  void run_attention(const Layer& layer, std::span<const Segment> segments, MatrixView states,
                     const std::vector<Index>* kept = nullptr);
  void run_feed_forward(const Layer& layer, MatrixView states);

  // The logits go to the host's memory.
  void run_head(const Projection& head, ConstMatrixView states, MatrixView logits);

  // What a projection's matrices multiply. It lasts until the next projection.
  ConstMatrixView prepare(const Projection& projection, ConstMatrixView input);

  struct Target {
    MatrixView out;
    Finish finish;
  };
  void project(const Projection& projection, ConstMatrixView input,
               std::span<const Target> targets);

  // What the latest layer gave to attention, and got from it.
  const Attention& attention() const { return attention_; }

 private:
  void attend(const Layer& layer, std::span<const Segment> segments, ConstMatrixView states);
  Rotation rotation_up_to(Index positions);

  Device& device_ = active_device();
  ModelConfig config_;
  Observer observer_;
  Matrix cosines_;
  Matrix sines_;
  Attention attention_{};
  Matrix normalized_{device_};
  Matrix rotated_{device_};
  Matrix heads_{device_};
  Matrix attended_{device_};
  Matrix inner_{device_};
  Matrix logits_{device_};
};

}  // namespace bitmill
