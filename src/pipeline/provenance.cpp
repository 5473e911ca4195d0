#include "pipeline/provenance.h"

#include "model/model_keys.h"
#include "pipeline/given_importance.h"
#include "text/strings.h"

namespace bitmill {

Json provenance_of(const Job& job, const Checkpoint& source, const QuantizeOptions& options) {
  constexpr int kProvenanceVersion = 1;
  const Metadata& keys = source.metadata;
  const std::string name =
      keys.text(kSourceKey).value_or(keys.text("general.name").value_or(source.name));
  Json provenance{
      {"version", kProvenanceVersion},
      {"bitmill", BITMILL_VERSION},
      {"source", as_valid_utf8(name)},
      {"target", job.target.scheme != nullptr ? job.target.name : job.plan.preset->name},
      {"rounding", job.method_name()}};
  if (const auto revision = keys.text(kRevisionKey))
    provenance["revision"] = as_valid_utf8(*revision);
  if (!source.adapter.empty()) provenance["adapter"] = as_valid_utf8(model_name({source.adapter}));
  if (job.approach.calibrates) {
    provenance["effort"] = kEffortNames[std::to_underlying(job.approach.effort)];
    provenance["method"] = name_of(options.method);
    for (const std::string& text : dataset_names(options.calibration))
      provenance["calibration"].push_back(as_valid_utf8(text));
    if (options.calibration.tokens > 0) provenance["tokens"] = options.calibration.tokens;
  }
  return provenance;
}

}  // namespace bitmill
