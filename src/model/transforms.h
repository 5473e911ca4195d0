#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/basis.h"
#include "model/checkpoint.h"

// Changes to a model's weights that leave its logits as they are, and may make it lose less when it
// is quantized. The new tensors are worked out as they are read.
namespace bitmill {

// One that concerns a few tensors.
struct LocalTransform {
  struct Edit {
    std::string stem;  // Of a weight, and of its bias if it has one. A norm has only rows.
    Basis rows{};
    Basis cols{};
  };
  std::vector<Edit> edits;
  std::vector<std::string> judges;  // The tensors whose loss it changes.
};

// An input whose channels can each be multiplied by a factor at no cost, in the norm or the rows
// that make them.
struct ScalableInput {
  std::string maker;  // A stem.
  std::vector<std::string> readers;
  // The maker's output that each of the readers' columns is. Several may be the same one.
  std::vector<Index> channels;
};

std::vector<ScalableInput> scalable_inputs(const Checkpoint& model);
// The readers' columns are multiplied by `scales`, which has one for each of the maker's outputs.
LocalTransform scale_input(const ScalableInput& input, std::span<const float> scales);

// Puts the feed-forward layer's neurons in a new order.
LocalTransform reorder_neurons(const Checkpoint& model, Index layer, std::vector<Index> order);

// Rotates the values within each attention head. It has no edits if the model does not allow that.
LocalTransform rotate_values(const Checkpoint& model, Index layer);

// `name` goes into the metadata, unless there are no transforms.
Checkpoint transformed(Checkpoint model, std::span<const LocalTransform> transforms,
                       std::string_view name);

// Adds zeros to the stream and the feed-forward layers, up to a multiple of 256, as far as the
// architecture allows.
bool can_pad(const Checkpoint& model);
Checkpoint padded(Checkpoint model);

// Folds the norms into the matrices and rotates the stream, as in QuaRot. A tied head comes apart.
// The stream is then multiplied by `further`, if there is one.
bool can_rotate_stream(const Checkpoint& model);
Checkpoint with_rotated_stream(Checkpoint model, const Matrix* further = nullptr);

// Has the runtime rotate the input of every matrix. Fails on a model for which none does.
Checkpoint with_rotated_inputs(Checkpoint model);

// The names of the transforms that the model has had.
std::vector<std::string> transforms_of(const Metadata& metadata);
inline constexpr std::string_view kRunTimeRotation = "run-time rotation";

}  // namespace bitmill
