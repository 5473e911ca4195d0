#pragma once

#include <optional>

#include "containers/metadata.h"
#include "model/architecture.h"
#include "model/checkpoint.h"

namespace bitmill {

// A model's name on the hub, the commit that was read, and pipeline/provenance.h's JSON.
inline constexpr const char* kSourceKey = "general.source.huggingface.repository";
inline constexpr const char* kRevisionKey = "bitmill.source_revision";
inline constexpr const char* kProvenanceKey = "bitmill.provenance";

inline constexpr Index kMostLayers = 4096;
inline constexpr Index kLargestSize = Index{1} << 24;  // Of widths, head counts and vocabularies.
inline constexpr Index kLongestContext = Index{1} << 30;
inline constexpr Index kMostExperts = 4096;
inline constexpr Index kLongestConvolution = 64;

// A model's keys, by what follows the name of its architecture.
class ModelKeys {
 public:
  ModelKeys(const Architecture& architecture, const Checkpoint& checkpoint)
      : architecture_(architecture), checkpoint_(checkpoint) {}

  // Fails if the key is absent and there is nothing otherwise.
  Index size(std::string_view ending, std::optional<Index> otherwise = std::nullopt) const;
  // The same for a key that may have a value for each layer; never empty.
  std::vector<Index> sizes(std::string_view ending,
                           std::optional<Index> otherwise = std::nullopt) const;
  bool flag(std::string_view ending, bool otherwise) const;
  // From a list of flags, or else the period of the unmarked layers.
  std::vector<bool> marked_layers(std::string_view list_key, std::string_view period_key,
                                  Index usual_period, Index layers) const;
  bool has_tensor(Index layer, std::string_view role) const;

 private:
  // Empty unless the key has a list of integers or flags.
  std::vector<Index> list(std::string_view ending) const;

  const Architecture& architecture_;
  const Checkpoint& checkpoint_;
};

// Fails, naming the architecture, unless the model can be run.
const Architecture& architecture_of(const Checkpoint& checkpoint);

// Fails unless the sizes are within the limits and fit together. The first checks only those that
// every model has.
void check_main_sizes(const Architecture& architecture, const ModelConfig& sizes);
void check_sizes(const Architecture& architecture, const ModelConfig& sizes);

// Fails unless a head that is apart from the embedding is allowed.
void check_untied_head(const Architecture& architecture);

// Splits each matrix that a GGUF has in place of several of the architecture's.
Checkpoint without_fusions(const Checkpoint& model);

// The keys from which read_config gets the sizes and settings back.
void write_size_keys(const Architecture& architecture, const ModelConfig& sizes,
                     Metadata& metadata);

}  // namespace bitmill
