#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "model/experts.h"
#include "model/layer.h"
#include "model/layer_inputs.h"
#include "model/rotation_table.h"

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
  // The checkpoint must outlive this. Fails if the model has a step that the device lacks.
  explicit Forward(const Checkpoint& checkpoint);

  const ModelConfig& config() const { return config_; }
  Device& device() const { return device_; }
  // It is not shown the input of experts, which the mixer can record.
  void set_observer(Observer observer) { observer_ = std::move(observer); }
  ExpertMixer& mixer() { return mixer_; }

  // With `kept` given, only those rows are finished, and they move to the top of `states`.
  void run_layer(const Layer& layer, std::span<const Segment> segments, MatrixView states,
                 const std::vector<Index>* kept = nullptr);

  // The two halves of a layer. Each adds to the stream what its last matrix gives. They are the
  // whole of it unless it has an input or a scale of its own.
  void run_attention(const Layer& layer, std::span<const Segment> segments, MatrixView states,
                     const std::vector<Index>* kept = nullptr);
  void run_feed_forward(const Layer& layer, MatrixView states);

  // The logits go to the host's memory.
  void run_head(const Projection& head, ConstMatrixView states, MatrixView logits);

  // What a projection's matrices multiply. It lasts until the next projection.
  ConstMatrixView prepare(const Projection& projection, ConstMatrixView input);

  // The outputs of its matrices lie side by side.
  void project(const Projection& projection, ConstMatrixView input, MatrixView out,
               Finish finish = Finish::kStore);

  // Whether a half of a layer that ends in this norm just adds its last product to the stream.
  bool adds_plainly(const Norm& out_norm) const {
    return !out_norm.present() && config_.residual_scale == 1;
  }
  // If it does not, that product, of the latest half.
  ConstMatrixView branch() const { return branch_.view(); }

  // What the latest layer gave to attention, and got from it.
  const Attention& attention() const { return attention_; }

 private:
  // Rows, and the norm that they have yet to go through, or null.
  struct Input {
    ConstMatrixView rows;
    const Norm* norm;
  };
  Input input_of(const Projection& projection, ConstMatrixView input);
  ConstMatrixView activate(const Projection& projection, ConstMatrixView input);
  void add_to_stream(const Projection& projection, ConstMatrixView input, const Norm& norm,
                     MatrixView states);
  void add_branch(const Norm& norm, MatrixView states);
  // From `heads_` to `attended_`.
  void attend(const Layer& layer, std::span<const Segment> segments);
  void attend_in_groups(const LayerConfig& layer, const Attention& whole);
  Rotation rotation_for(const LayerConfig& layer, std::span<const Segment> segments);
  void add_shared_expert(const Layer& layer, const Experts& experts, ConstMatrixView states,
                         ConstMatrixView normalized);
  void add_layer_input(Index index, const LayerInput& input, std::span<const Token> tokens,
                       MatrixView states);

  Device& device_ = active_device();
  ModelConfig config_;
  std::string origin_;
  Observer observer_;
  RotationTable rotations_;
  RotationTable long_rotations_;
  RotationTable local_rotations_;
  ExpertMixer mixer_;
  std::unique_ptr<LayerInputs> layer_inputs_;
  Attention attention_{};
  Matrix normalized_{device_};
  Matrix rotated_{device_};
  Matrix heads_{device_};
  Matrix attended_{device_};
  Matrix inner_{device_};
  Matrix branch_;
  Matrix logits_{device_};
};

}  // namespace bitmill
