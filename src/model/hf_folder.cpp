#include "model/hf_folder.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "containers/small_floats.h"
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
    for (SafeTensor& tensor : decode_small_floats(std::move(stored), config.scale_block)) {
      if (tensor.format == nullptr) {
        fail("{} has the type {}; only BF16, F16, F32, FP8 and MXFP4 weights can be read",
             tensor.source->origin(), tensor.dtype);
      }
      const auto [position, is_new] = tensors_.emplace(bare(tensor.name), tensor);
      if (!is_new) fail("{} repeats {}", tensor.source->origin(), position->second.name);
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
  void rename(std::string_view from, std::string_view to) {
    auto node = tensors_.extract(bare(from));
    node.key() = bare(to);
    tensors_.insert(std::move(node));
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
  bool needs_divisors = !config.rope_divisors.empty();
  for (const TensorRule& rule : rules) {
    if (const Tensor* tensor = stored.find(rule.hf_name)) {
      tensors.push_back(from_hf_layout(*tensor, rule, config.sizes));
      stored.erase(rule.hf_name);
    } else if (needs_divisors && rule.name == kRopeDivisorsTensor) {
      tensors.push_back(float_tensor(rule.name, rule.shape, config.rope_divisors));
      needs_divisors = false;
    } else if (rule.is_required) {
      fail("{}: tensor {} is missing", folder.string(), rule.hf_name);
    }
  }
  if (const Tensor* extra = stored.first()) {
    fail("{} has no place in a {} GGUF of {} layers", extra->source->origin(), architecture.name,
         config.sizes.layers);
  }
  if (needs_divisors) {
    fail("{}: a {} GGUF cannot have llama3 RoPE scaling", folder.string(), architecture.name);
  }
  return tensors;
}

}  // namespace bitmill
