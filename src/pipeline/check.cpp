#include "pipeline/check.h"

#include <fmt/core.h>

#include <cmath>

namespace bitmill {

double plausible_divergence(const Checkpoint& model) {
  double limit = 0;
  for (const Tensor& tensor : model.tensors) {
    const double bits = std::min(10.0, tensor.format->bits_per_weight());
    // About ten times what small models, which suffer most, lose with calibration.
    limit = std::max(limit, 4 * std::exp2(0.85 * (2.625 - bits)));
    // Long blocks round activations coarsely, however fine the weights: GPT-2's head loses 0.4 so.
    if (tensor.format->block_size > 32) limit = std::max(limit, 1.0);
    if (tensor.inputs.present()) limit = std::max(limit, tensor.inputs.bits < 8 ? 4.0 : 1.0);
  }
  // A model that has lost its way altogether scores 6 or more.
  return std::min(limit, 5.0);
}

EvaluationSet check_set(const Corpus& corpus, Effort effort) {
  return {effort < Effort::kDefault ? corpus.check(4, 128) : corpus.check(16, 256)};
}

std::vector<Verdict> check_outputs(std::span<const Checkpoint* const> outputs,
                                   const Checkpoint& original, const EvaluationSet& set) {
  const auto rounds_inputs = [](const Checkpoint* model) {
    return std::ranges::any_of(model->tensors, &InputRounding::present, &Tensor::inputs);
  };
  const DeviceScope scope(std::ranges::any_of(outputs, rounds_inputs) ? cpu_device()
                                                                      : active_device());
  ModelPredictor reference = as_original(original);
  const Comparison comparison = compare(outputs, &reference, set, "Checking");
  std::vector<Verdict> verdicts;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Verdict& verdict = verdicts.emplace_back();
    verdict.tokens = comparison.scored_tokens;
    verdict.divergence = *comparison.models[i].divergence;
    const double kl = verdict.divergence.kl.mean;
    const double limit = plausible_divergence(*outputs[i]);
    if (std::isnan(comparison.original_perplexity->mean)) {
      verdict.fault = "the original's own logits are not finite";
    } else if (!std::isfinite(kl)) {
      verdict.fault = "its logits are not finite";
    } else if (kl > limit) {
      verdict.fault =
          fmt::format("its KL is {:.3g}, and these types should stay below {:.3g}", kl, limit);
    }
  }
  return verdicts;
}

}  // namespace bitmill
