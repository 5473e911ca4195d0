#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "model/layer_stream.h"

namespace bitmill {

// What went through one projection, for a batch of tokens, and what came back. Where there are
// several matrices, their rows lie side by side.
struct Flow {
  const Projection& projection;
  ConstMatrixView input;      // After the norm and rotation.
  ConstMatrixView gradients;  // Of the outputs.
  // The gradient of a factor on each output, which the head lacks, and on each of the norm's.
  std::span<const float> row_slopes;
  std::span<const float> norm_slopes;
};

// The loss, and what becomes of its gradients.
struct Objective {
  // Replaces the logits of some tokens, counted through all the texts, with their gradient.
  std::function<void(Index first_token, MatrixView logits)> seed;
  std::function<void(const Flow&)> visit;
  // Is called when all the tokens have been back through the head, and then through each layer.
  std::function<void()> finish_layer = [] {};
};

// Whether the backward pass knows every step of this model's forward pass.
bool can_backpropagate(const Checkpoint& model);

// Takes the texts through the model and back, a layer at a time, in a HostScope. Only the stream
// between layers is kept, in the file `scratch`; the forward pass makes the rest again. Advances
// `progress` by one for each token, and returns the gradient of the tokens' embeddings.
Matrix backpropagate(const Checkpoint& model, const LoadWeights& load, std::span<const Text> texts,
                     const Objective& objective, const std::filesystem::path& scratch,
                     Progress& progress);

}  // namespace bitmill
