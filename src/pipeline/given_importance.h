#pragma once

#include <string>
#include <vector>

#include "containers/imatrix.h"
#include "pipeline/quantize_options.h"

namespace bitmill {

// The importance that --imatrix gives, if any, by the names that tensors have after pruning.
class GivenImportance {
 public:
  explicit GivenImportance(const QuantizeOptions& options);

  // Fails if it is for another model.
  void check_against(const Checkpoint& model) const;

  bool empty() const;
  bool has(const std::string& tensor) const;
  // Expert after expert; empty if there is none.
  std::vector<float> of(const std::string& tensor) const;

  // Sets the `quantize.imatrix.` keys as llama-quantize does, naming files without their folders.
  void record_in(Metadata& metadata) const;

 private:
  std::filesystem::path path_;
  Imatrix imatrix_;
  std::set<std::string> used_;  // The entries that pass the filter.
};

inline constexpr std::string_view kImatrixKeys = "quantize.imatrix.";

// Of a text that an imatrix or a quantized file names: its path would tell of someone's machine.
std::string dataset_name(const std::string& path);
std::vector<std::string> dataset_names(const CalibrationOptions& options);

}  // namespace bitmill
