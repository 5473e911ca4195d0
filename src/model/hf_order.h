#pragma once

#include "model/architecture.h"
#include "model/checkpoint.h"

namespace bitmill {

// The order in which Hugging Face has one matrix's rows and columns. A trellis mixes both, so it is
// coded in this order and cannot be rearranged afterwards.
class HfOrder {
 public:
  HfOrder(const Checkpoint& model, const std::string& name);

  Tensor apply(const Tensor& matrix) const;
  // The model's column at each place.
  std::vector<Index> columns() const;
  Tensor undo(const Tensor& ordered) const;

 private:
  ModelConfig sizes_;
  TensorRule rule_;
};

// A tensor that has been written for the model, in a form that can be run.
Tensor runnable(const Checkpoint& model, const Tensor& written);

}  // namespace bitmill
