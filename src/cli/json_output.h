#pragma once

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "eval/compare.h"
#include "pipeline/composition.h"

namespace bitmill::cli {

using Document = nlohmann::ordered_json;

inline void send(const JsonSink& sink, const Document& document) {
  sink(document.dump(2, ' ', false, Document::error_handler_t::replace));
}

inline Document describe(const Share& share) {
  return {{"tensors", share.tensors},
          {"weights", share.weights},
          {"bytes", share.bytes},
          {"bits_per_weight", share.bits_per_weight()}};
}

inline Document describe(const std::map<std::string, Share>& shares) {
  Document document = Document::object();
  for (const auto& [name, share] : shares) document[name] = describe(share);
  return document;
}

inline Document describe_roles(const Composition& composition) {
  Document roles = describe(composition.by_role);
  for (const auto& [role, types] : composition.types_by_role) roles[role]["types"] = types;
  return roles;
}

template <class Tensors>
Document describe_tensors(const Tensors& tensors) {
  Document list = Document::array();
  for (const TensorInfo& tensor : tensors) {
    list.push_back({{"name", tensor.name},
                    {"type", tensor.format->name},
                    {"shape", tensor.shape},
                    {"bytes", tensor.file_bytes()},
                    {"bits_per_weight", tensor.format->bits_per_weight()}});
  }
  return list;
}

inline Document describe(const std::string& name, Estimate estimate) {
  return {{name, estimate.mean}, {name + "_error", estimate.standard_error}};
}

inline Document describe(const Divergence& divergence) {
  Document document;
  for (const auto& [name, estimate] : {std::pair{"kl", divergence.kl},
                                       {"kl_median", divergence.kl_median},
                                       {"kl_99th_percentile", divergence.kl_99th_percentile},
                                       {"kl_99_9th_percentile", divergence.kl_99_9th_percentile},
                                       {"kl_maximum", divergence.kl_maximum},
                                       {"top1", divergence.top1},
                                       {"perplexity_ratio", divergence.perplexity_ratio}}) {
    document.update(describe(name, estimate));
  }
  return document;
}

}  // namespace bitmill::cli
