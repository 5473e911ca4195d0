#include "pipeline/given_importance.h"

#include <algorithm>

#include "base/error.h"
#include "model/export.h"
#include "pipeline/prune.h"

namespace bitmill {
namespace {

bool passes(const ImatrixFilter& filter, const std::string& name) {
  const auto is_in_name = [&](const std::string& part) { return name.contains(part); };
  return (filter.included.empty() || std::ranges::any_of(filter.included, is_in_name)) &&
         std::ranges::none_of(filter.excluded, is_in_name);
}

}  // namespace

GivenImportance::GivenImportance(const QuantizeOptions& options) : path_(options.imatrix) {
  if (path_.empty()) return;
  imatrix_ = read_imatrix(path_);
  for (auto& [old_name, entry] : std::exchange(imatrix_.entries, {})) {
    const std::optional<std::string> name = name_after_pruning(old_name, options.pruned_layers);
    if (!name) continue;
    imatrix_.entries[*name] = std::move(entry);
    if (passes(options.imatrix_filter, old_name)) used_.insert(*name);
  }
  if (empty()) notice(fmt::format("{}: none of its entries is to be used", path_.string()));
}

void GivenImportance::check_against(const Checkpoint& model) const {
  if (path_.empty()) return;
  Index covered = 0;
  std::vector<std::string> missing;
  for (const Tensor& tensor : model.tensors) {
    if (!is_quantizable(tensor)) continue;
    const auto entry = imatrix_.entries.find(tensor.name);
    if (entry == imatrix_.entries.end()) {
      if (role_of(tensor.name).layer >= 0) missing.push_back(tensor.name);
      continue;
    }
    ++covered;
    const Index expected = tensor.elements() / tensor.shape[1];
    if (has(tensor.name) && std::ssize(entry->second.sums) != expected) {
      fail("{}: has {} values for {}, which needs {}; it is for another model", path_.string(),
           entry->second.sums.size(), tensor.name, expected);
    }
  }
  if (covered == 0) fail("{}: names no tensor of {}", path_.string(), model.origin);
  if (!missing.empty()) {
    notice(fmt::format("{}: has nothing for {} tensors, such as {}", path_.string(), missing.size(),
                       missing[0]));
  }
}

bool GivenImportance::empty() const { return used_.empty(); }

bool GivenImportance::has(const std::string& tensor) const { return used_.contains(tensor); }

std::vector<float> GivenImportance::of(const std::string& tensor) const {
  return has(tensor) ? imatrix_.entries.at(tensor).importance() : std::vector<float>{};
}

void GivenImportance::record_in(Metadata& metadata) const {
  const auto set = [&](const char* key, Metadata::Value value) {
    metadata.set(std::string(kImatrixKeys) + key, std::move(value));
  };
  set("file", path_.filename().string());
  if (!imatrix_.datasets.empty()) set("dataset", dataset_name(imatrix_.datasets[0]));
  set("entries_count", static_cast<std::uint32_t>(used_.size()));
  if (imatrix_.chunk_count > 0) {
    set("chunks_count", static_cast<std::uint32_t>(imatrix_.chunk_count));
  }
}

std::string dataset_name(const std::string& path) {
  return path.substr(path.find_last_of("/\\") + 1);
}

std::vector<std::string> dataset_names(const CalibrationOptions& options) {
  std::vector<std::string> names;
  for (const auto& file : options.files) names.push_back(dataset_name(file));
  if (names.empty()) names.emplace_back("bitmill built-in text");
  return names;
}

}  // namespace bitmill
