#include "pipeline/brief.h"

#include "simd/isa.h"

namespace bitmill {
namespace {

Json describe_job(const Job& job) {
  const Target& target = job.target;
  const Approach& approach = job.approach;
  Json types = Json::array();
  for (const TensorInfo& tensor : job.plan.tensors)
    types.push_back({tensor.name, tensor.format->name});
  return {{"target", {target.name, target.size, target.bits_per_weight, target.mix.stock}},
          {"approach",
           {approach.effort, approach.method, approach.calibrates, approach.differentiates,
            approach.tunes, approach.preparation.rotation, approach.preparation.scaling}},
          {"types", types},
          {"open", job.plan.open}};
}

}  // namespace

Json describe_run(const QuantizeOptions& options, const Checkpoint& source,
                  std::span<const Job> jobs, std::span<const Text> texts, Index generated_tokens) {
  Json brief{
      {"machine",
       {isa_name(active_isa()),
        active_device().accelerator() != nullptr ? active_device().name() : ""}},
      {"model",
       {source.origin, describe_files(source.folder.empty() ? std::filesystem::path(source.origin)
                                                            : source.folder)}},
      {"adapter", describe_files(source.adapter)},
      {"overrides", options.model.overrides},
      {"imatrix",
       {describe_files(options.imatrix), options.imatrix_filter.included,
        options.imatrix_filter.excluded}},
      {"recipe", describe_files(options.recipe)},
      {"generated", {generated_tokens, options.calibration.context}},
      {"transforms", {options.fold, options.rotate, options.pruned_layers}},
      {"parts", {options.split_size, options.keep_split}}};
  for (const Job& job : jobs) brief["jobs"].push_back(describe_job(job));
  for (const Text& text : texts) brief["texts"].push_back(WorkFolder::binary(text));
  return brief;
}

}  // namespace bitmill
