#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/delta_rule.h"
#include "kernels/hadamard.h"
#include "kernels/rows.h"
#include "kernels/weights.h"
#include "model/checkpoint.h"

namespace bitmill {

// Decides in what form a matrix is run: as stored, widened, or as a quantized copy.
using LoadWeights = std::function<Weights(const Tensor&)>;

// The values of the file; on the processor, against 8-bit activations if it is quantized, after
// any rounding of them that the file asks for.
Weights load_as_stored(const Tensor& tensor);
// The values of the file, never against rounded activations.
Weights load_as_floats(const Tensor& tensor);

// How many of a matrix's rows are in memory at once: all, unless a MemoryCap forbids it.
Index rows_held(const TensorInfo& tensor);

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

  // Of all the matrices together.
  Index outputs() const {
    Index sum = 0;
    for (const Linear& linear : matrices) sum += linear.weights.rows();
    return sum;
  }
};

struct Expert {
  Projection in;  // The gate and up, or both in one matrix.
  Projection out;
};

// If the layer also has a feed-forward block, that is an expert which every token uses.
struct Experts {
  Norm norm;
  Projection router;  // It reads the stream, through its own norm.
  std::vector<Expert> each;
  std::vector<float> scales;  // Of each one's output; may be empty.
  Norm out_norm;              // Of their sum.
  std::vector<float>
      shared_gate;  // Its product with the input weighs the shared expert; may be empty.
  Norm shared_out_norm;
};

// A further embedding of each token, which a layer adds to the stream through a gate.
struct LayerInput {
  Weights
      from_embedding;  // Its product with the first embedding, normalized, is added to this one.
  Norm norm;
  Projection gate;
  Projection out;
  Norm out_norm;
};

struct Layer {
  // Q, K and V, or all three in one matrix; or what the delta rule takes.
  Projection attention_in;
  Norm query_norm;
  Norm key_norm;
  Projection attention_out;
  // The gate, if there is one, then up; or both in one matrix.
  Projection feed_forward_in;
  Projection feed_forward_out;

  // The rest is for the few families that have it.
  Index index = 0;
  Norm value_norm{};
  // What each half of the layer gives goes through these on its way to the stream.
  Norm attention_out_norm{};
  Norm feed_forward_out_norm{};
  std::optional<DeltaRule> delta_rule{};
  std::optional<Experts> experts{};
  std::optional<LayerInput> input{};
  float stream_scale = 1;  // At the layer's end.
};

inline constexpr std::string_view kLayerEmbeddingTensor = "per_layer_token_embd.weight";

Layer load_layer(const Checkpoint& checkpoint, const ModelConfig& config, Index index,
                 const LoadWeights& load);

// "blk.3.attn_q.weight" gives "blk.3.attn_q", which its bias shares.
inline std::string stem_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// `output.weight`, or the embedding where the two are tied.
const Tensor& head_tensor(const Checkpoint& checkpoint);
Projection load_head(const Checkpoint& checkpoint, const ModelConfig& config,
                     const LoadWeights& load);

}  // namespace bitmill
