#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/hadamard.h"
#include "kernels/rows.h"
#include "kernels/weights.h"
#include "model/checkpoint.h"

namespace bitmill {

// Decides in what form a matrix is run: as stored, widened, or as a quantized copy.
using LoadWeights = std::function<Weights(const Tensor&)>;

// The values of the file; on the processor, against 8-bit activations if it is quantized.
Weights load_as_stored(const Tensor& tensor);
// The values of the file, never against 8-bit activations.
Weights load_as_floats(const Tensor& tensor);

struct Linear {
  std::string name;  // Of its tensor.
  Weights weights;
  Buffer<float> bias;  // May be empty.
};

// Matrices that read the same input, and what it first goes through, if present: the norm, and then
// the rotation.
struct Projection {
  Norm norm;
  std::vector<Linear> matrices;
  std::string norm_name{};  // Of its tensors, without ".weight".
  Hadamard rotation{};
};

struct Layer {
  Projection attention_in;  // Q, K and V, or all three in one matrix.
  Norm query_norm;
  Norm key_norm;
  Projection attention_out;
  Projection feed_forward_in;  // The gate, if there is one, then up.
  Projection feed_forward_out;
};

Layer load_layer(const Checkpoint& checkpoint, const ModelConfig& config, Index index,
                 const LoadWeights& load);

// "blk.3.attn_q.weight" gives "blk.3.attn_q", which its bias shares.
inline std::string stem_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// `output.weight`, or the embedding where the two are tied.
const Tensor& head_tensor(const Checkpoint& checkpoint);
Projection load_head(const Checkpoint& checkpoint, const ModelConfig& config,
                     const LoadWeights& load);

}  // namespace bitmill
