#include "pipeline/inspect.h"

#include "base/error.h"
#include "pipeline/quantized_copy.h"
#include "text/tokenizer.h"

namespace bitmill {

Inspection inspect(const Checkpoint& model) {
  constexpr std::size_t kMostFaults = 10;
  Inspection inspection;
  const auto check = [&](const auto& action) {
    try {
      if (inspection.faults.size() < kMostFaults) action();
    } catch (const Error& error) {
      inspection.faults.emplace_back(error.what());
    }
  };
  inspection.checked = "the layout is valid and every value is finite";
  if (can_run(model)) {
    inspection.checked += "; tensors and tokenizer are as the architecture needs";
    check([&] { read_config(model); });
    check([&] { with_context(model.origin, [&] { return Tokenizer(model.metadata); }); });
  }
  for (const Tensor& tensor : model.tensors) {
    const std::string role =
        role_of(tensor.name).role + (tensor.name.ends_with(".bias") ? " bias" : "");
    inspection.total.add(tensor);
    inspection.by_type[std::string(tensor.format->name)].add(tensor);
    inspection.by_role[role].add(tensor);
    inspection.types_by_role[role].insert(tensor.format->name);
    check([&] {
      each_slab(tensor, 0, tensor.rows(), std::numeric_limits<float>::max(),
                [](Index, ConstMatrixView) {});
    });
  }
  return inspection;
}

}  // namespace bitmill
