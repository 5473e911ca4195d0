#include "model/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "simd/isa.h"

namespace bitmill {

LayerInputs::LayerInputs(const Checkpoint& checkpoint, const ModelConfig& config)
    : embedding_(checkpoint, config), table_(checkpoint.at(kLayerEmbeddingTensor)) {}

ConstMatrixView LayerInputs::look_up(Index layer, const LayerInput& input,
                                     std::span<const Token> tokens) {
  const Index width = input.from_embedding.rows();
  embedded_.reshape(std::ssize(tokens), input.from_embedding.cols());
  result_.reshape(std::ssize(tokens), width);
  embedding_.look_up(tokens, 0, embedded_.view());
  const Product product{.weights = &input.from_embedding, .out = result_.view()};
  multiply(embedded_.view(), nullptr, {&product, 1});

  // A row of the table has every layer's part, and is decoded by whole blocks.
  const Format& format = *table_.format;
  const Index first = layer * width / format.block_size * format.block_size;
  std::vector<float> blocks(round_up((layer + 1) * width, format.block_size) - first);
  const RowKernels& kernels = dispatch<RowKernels>();
  constexpr float kShare = 1 / std::numbers::sqrt2_v<float>;
  for (Index i = 0; i < result_.rows(); ++i) {
    dequantize(format,
               table_bytes_.get() + tokens[i] * table_.row_bytes() + format.bytes_for(first),
               blocks);
    kernels.normalize(input.norm, result_[i], result_[i]);
    kernels.combine(result_.view().row(i), result_[i], kShare, &blocks[layer * width - first],
                    kShare * std::sqrt(static_cast<float>(width)));
  }
  return result_.view();
}

}  // namespace bitmill
