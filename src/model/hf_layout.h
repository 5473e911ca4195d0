#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "containers/tensor.h"
#include "model/architecture.h"

// Between Hugging Face's names and order of values, and GGUF's. The results are views.
namespace bitmill {

// `shape` is in GGUF's order.
void check_hf_shape(const Tensor& stored, const std::vector<Index>& shape);

// A quantized matrix has a row for each output, in every architecture.
TensorRule for_quantized(TensorRule rule);

// Fails unless the stored tensor has the shape that the rule implies.
Tensor from_hf_layout(Tensor stored, const TensorRule& rule, const ModelConfig& sizes);
Tensor to_hf_layout(Tensor tensor, const TensorRule& rule, const ModelConfig& sizes);

// The rule itself or, where Hugging Face has a matrix for each expert, a rule for each of those.
std::vector<TensorRule> hf_parts(const TensorRule& rule);
// Between a tensor and those parts of it.
std::vector<Tensor> split_as_hf(const Tensor& tensor, const TensorRule& rule);
Tensor join_hf_parts(std::vector<Tensor> parts, const TensorRule& rule);

// The same for every name that a tensor of the text model may be stored under: without the
// architecture's prefix, or that of a multimodal model around it.
std::string bare_hf_name(std::string_view name, const Architecture& architecture);

// Gathers what is left out of a multimodal model, to tell the user once.
class OtherParts {
 public:
  // Whether this tensor belongs to a part that is not the text model, such as a vision encoder.
  bool take(const TensorInfo& tensor, std::string_view name);
  void report(std::string_view origin) const;

 private:
  std::map<std::string, Index> sizes_;
};

}  // namespace bitmill
