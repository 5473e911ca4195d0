#include "model/hf_order.h"

#include <numeric>

#include "containers/packed/readers.h"
#include "model/hf_layout.h"
#include "model/model_keys.h"

namespace bitmill {

HfOrder::HfOrder(const Checkpoint& model, const std::string& name) : sizes_(read_config(model)) {
  const std::vector<TensorRule> rules = tensor_rules(architecture_of(model), sizes_);
  rule_ = for_quantized(*std::ranges::find(rules, name, &TensorRule::name));
}

Tensor HfOrder::apply(const Tensor& matrix) const { return to_hf_layout(matrix, rule_, sizes_); }

std::vector<Index> HfOrder::columns() const {
  std::vector<float> places(rule_.shape[0]);
  std::iota(places.begin(), places.end(), 0.0F);
  if (rule_.arrangement == Arrangement::kDealColumns)
    places = apply(float_tensor("", {std::ssize(places), 1}, places)).to_floats();
  return {places.begin(), places.end()};
}

Tensor HfOrder::undo(const Tensor& ordered) const { return from_hf_layout(ordered, rule_, sizes_); }

Tensor runnable(const Checkpoint& model, const Tensor& written) {
  return written.format->is_trellis() ? HfOrder(model, written.name).undo(decode_trellis(written))
                                      : written;
}

}  // namespace bitmill
