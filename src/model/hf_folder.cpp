#include "model/hf_folder.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "containers/packed/unpack.h"
#include "containers/rearrange.h"
#include "model/hf_layout.h"
#include "model/model_keys.h"
#include "text/hf_tokenizer.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

// The stored weights that have not been given a place yet.
class Unclaimed {
 public:
  Unclaimed(const fs::path& folder, const HfConfig& config) : architecture_(*config.architecture) {
    std::vector<SafeTensor> stored = read_safetensors_folder(folder);
    OtherParts others;
    std::erase_if(stored, [&](const SafeTensor& tensor) {
      const auto ends_name = [&](std::string_view ending) { return tensor.name.ends_with(ending); };
      if (std::ranges::any_of(architecture_.hf_ignored, ends_name)) return true;
      if (!tensor.source) fail("{}: tensor {} is empty", folder.string(), tensor.name);
      return others.take(tensor, tensor.name);
    });
    others.report(folder.string());
    stored = with_context(folder.string(), [&] { return unpack_modules(stored, config.packing); });
    for (SafeTensor& tensor : stored) {
      if (tensor.format == nullptr) {
        fail("{} has the type {}, and is no part of a quantized matrix that can be read",
             tensor.source->origin(), tensor.dtype);
      }
      insert(tensor.name, tensor);
    }
  }

  const Tensor* find(std::string_view name) const {
    const auto found = tensors_.find(bare(name));
    return name.empty() || found == tensors_.end() ? nullptr : &found->second;
  }
  bool has_any_under(const std::string& start) const {
    const auto next = tensors_.lower_bound(start);
    return next != tensors_.end() && next->first.starts_with(start);
  }
  const Tensor* first() const { return tensors_.empty() ? nullptr : &tensors_.begin()->second; }
  void erase(std::string_view name) { tensors_.erase(bare(name)); }
  void insert(std::string_view name, const Tensor& tensor) {
    if (!tensors_.emplace(bare(name), tensor).second)
      fail("{} repeats {}", tensor.source->origin(), name);
  }
  void rename(std::string_view from, std::string_view to) {
    insert(to, tensors_.extract(bare(from)).mapped());
  }

 private:
  std::string bare(std::string_view name) const { return bare_hf_name(name, architecture_); }

  const Architecture& architecture_;
  std::map<std::string, Tensor> tensors_;
};

// A tied matrix may be stored under either of its names, or both. If the two differ, the head was
// trained on its own and the config is out of date.
void keep_one_copy(const std::string& embedding_name, const std::string& head_name,
                   Unclaimed& stored) {
  const Tensor* embedding = stored.find(embedding_name);
  const Tensor* head = stored.find(head_name);
  if (head == nullptr) return;
  if (embedding == nullptr) {
    stored.rename(head_name, embedding_name);
  } else if (are_identical(*embedding, *head)) {
    stored.erase(head_name);
  }
}

void drop_absent_prediction_layers(const Unclaimed& stored, HfConfig& config) {
  const Index fewest = std::max<Index>(config.sizes.layers - config.prediction_layers, 1);
  for (Index& layers = config.sizes.layers; layers > fewest; --layers) {
    const auto last = fmt::format("{}{}.", config.architecture->hf_layer_prefix, layers - 1);
    if (stored.has_any_under(last)) break;
  }
}

// Gives what is stored under a rule's newer name the names of the rule's parts. Fused experts have
// their gates' rows first, and the rule for the other rows comes second.
void undo_newer_layout(const TensorRule& rule, Unclaimed& stored) {
  const Tensor* newer = stored.find(rule.hf_newer_name);
  if (newer == nullptr || rule.hf_newer_name == rule.hf_name) return;
  if (rule.arrangement != Arrangement::kSeparateExperts)
    return stored.rename(rule.hf_newer_name, rule.hf_name);
  const std::string role = role_of(rule.name).role;
  const Index rows = rule.shape[1];
  check_hf_shape(*newer, {rule.shape[0], role == "ffn_down_exps" ? rows : 2 * rows, rule.shape[2]});
  const std::vector<TensorRule> parts = hf_parts(rule);
  const std::vector<Tensor> experts = unstacked(*newer);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    stored.insert(parts[i].hf_name, row_range(experts[i], role == "ffn_up_exps" ? rows : 0, rows));
  }
  if (role != "ffn_gate_exps") stored.erase(rule.hf_newer_name);
}

// Nothing if an optional tensor is absent.
std::optional<Tensor> claim(const TensorRule& rule, const ModelConfig& sizes,
                            const fs::path& folder, Unclaimed& stored) {
  undo_newer_layout(rule, stored);
  std::vector<Tensor> parts;
  for (const TensorRule& part : hf_parts(rule)) {
    const Tensor* tensor = stored.find(part.hf_name);
    if (tensor == nullptr && !part.is_required) return std::nullopt;
    if (tensor == nullptr) {
      fail("{}: tensor {} is missing", folder.string(),
           part.hf_name.empty() ? part.name : part.hf_name);
    }
    parts.push_back(from_hf_layout(*tensor, part, sizes));
    stored.erase(part.hf_name);
  }
  return join_hf_parts(std::move(parts), rule);
}

}  // namespace

void read_hf_tokenizer(const fs::path& folder, Index embedding_rows, const Metadata& known,
                       Metadata& metadata) {
  constexpr std::string_view kRuleKey = "tokenizer.ggml.pre";
  if (const auto rule = known.text(kRuleKey)) metadata.set(kRuleKey, *rule);
  import_tokenizer(folder, embedding_rows, metadata);
}

std::vector<Tensor> read_hf_tensors(const fs::path& folder, HfConfig& config) {
  const Architecture& architecture = *config.architecture;
  Unclaimed stored(folder, config);
  drop_absent_prediction_layers(stored, config);
  std::vector<TensorRule> rules = tensor_rules(architecture, config.sizes);
  const std::string embedding_name = rules.front().hf_name;
  if (config.ties_head) keep_one_copy(embedding_name, rules.back().hf_name, stored);
  if (const Tensor* embedding = stored.find(embedding_name)) {
    config.sizes.vocabulary = embedding->rows();
    with_context(folder.string(), [&] { check_sizes(architecture, config.sizes); });
    rules = tensor_rules(architecture, config.sizes);
  }
  rules.back().is_required = !config.ties_head;

  std::vector<Tensor> tensors;
  std::vector<Tensor> divisors = config.rope_divisors;
  for (const TensorRule& rule : rules) {
    if (const auto made = std::ranges::find(divisors, rule.name, &Tensor::name);
        made != divisors.end()) {
      tensors.push_back(*made);
      divisors.erase(made);
    } else if (auto tensor = claim(rule, config.sizes, folder, stored)) {
      tensors.push_back(std::move(*tensor));
    }
  }
  if (tensors.back().name == kHeadTensor) {
    with_context(folder.string(), [&] { check_untied_head(architecture); });
  }
  if (const Tensor* extra = stored.first()) {
    fail("{} has no place in a {} GGUF of {} layers", extra->source->origin(), architecture.name,
         config.sizes.layers);
  }
  if (!divisors.empty()) {
    fail("{}: a {} GGUF cannot have this kind of RoPE scaling", folder.string(), architecture.name);
  }
  return tensors;
}

}  // namespace bitmill
