#include "model/lora.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "containers/json_file.h"
#include "containers/paths.h"
#include "containers/rearrange.h"
#include "containers/safetensors.h"
#include "kernels/dense.h"
#include "model/hf_layout.h"
#include "model/model_keys.h"
#include "model/rotation_keys.h"
#include "model/transforms.h"
#include "simd/isa.h"
#include "text/hf_tokenizer.h"
#include "text/regex.h"
#include "text/tokenizer_spec.h"
#include "text/unicode.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr std::size_t kLargestAdapterConfig = 16 << 20;

struct LoraSettings {
  double alpha = 8;
  bool is_rank_stabilized = false;
  bool keeps_head_tied = false;
  std::vector<std::pair<Regex, double>> special_alphas;  // By the ending of a module's name.

  float scale(std::string_view module, Index rank) const {
    const auto found = std::ranges::find_if(
        special_alphas, [&](const auto& special) { return special.first.search(module); });
    const auto divisor = static_cast<double>(rank);
    return static_cast<float>((found == special_alphas.end() ? alpha : found->second) /
                              (is_rank_stabilized ? std::sqrt(divisor) : divisor));
  }
};

LoraSettings read_lora_settings(const Json& config) {
  const auto is_set = [&](const char* key) {
    return config.contains(key) && !config[key].empty() && config[key] != false;
  };
  if (const std::string type = config.value("peft_type", "LORA"); type != "LORA") {
    fail("the adapter is of the type {:.100}, and only LORA can be merged", type);
  }
  for (const char* key : {"layer_replication", "alora_invocation_tokens", "use_qalora"}) {
    if (is_set(key)) fail("an adapter with {} cannot be merged", key);
  }
  if (const Json start = config.value("init_lora_weights", Json()); start.is_string()) {
    if (start != "gaussian" && start != "eva" && start != "orthogonal") {
      fail(
          "init_lora_weights = {:.100} changed the base model's weights, so the adapter does not "
          "fit the published ones; merge it in PEFT, with merge_and_unload",
          start.dump());
    }
  }
  LoraSettings settings;
  settings.alpha = config.value("lora_alpha", settings.alpha);
  settings.is_rank_stabilized = is_set("use_rslora");
  settings.keeps_head_tied = is_set("ensure_weight_tying");
  if (is_set("alpha_pattern")) {
    for (const auto& item : config["alpha_pattern"].items()) {
      settings.special_alphas.emplace_back(Regex(fmt::format(R"(^(.*\.)?({})$)", item.key())),
                                           item.value().get<double>());
    }
  }
  return settings;
}

// What is added to a matrix: `left`, with a row for each of its rows, times `right`.
struct LowRankChange {
  Tensor left;
  Tensor right;
  float scale;
  std::optional<Tensor> lengths;  // DoRA then gives each row this length.
};

void add_change(const LowRankChange& change, Index first, MatrixView values) {
  Matrix left(values.rows, change.left.cols());
  Matrix right(change.right.rows(), values.cols);
  Matrix product(values.rows, values.cols);
  change.left.read_floats(first, left.view());
  change.right.read_floats(0, right.view());
  dispatch<DenseKernels>().multiply(product.view(), Update::kReplace, Strided::of(left.view()),
                                    right.view());
  const std::vector<float> lengths =
      change.lengths ? change.lengths->to_floats() : std::vector<float>();
  for (Index row = 0; row < values.rows; ++row) {
    const std::span<float> merged = values.row(row);
    for (Index col = 0; col < values.cols; ++col) merged[col] += change.scale * product[row][col];
    if (lengths.empty()) continue;
    const double squares = std::inner_product(merged.begin(), merged.end(), merged.begin(), 0.0);
    const auto factor =
        static_cast<float>(squares > 0 ? lengths[first + row] / std::sqrt(squares) : 0);
    for (float& value : merged) value *= factor;
  }
}

Tensor with_change(const Tensor& base, const LowRankChange& change) {
  if (base.shape.size() != 2 || change.left.rows() != base.rows() ||
      change.right.cols() != base.cols() || change.left.cols() != change.right.rows() ||
      (change.lengths && change.lengths->elements() != base.rows())) {
    fail(
        "{} and its partner give a matrix of {} by {}, and the model's is {} by {}; is this the "
        "base that the adapter was trained on?",
        change.left.source->origin(), change.left.rows(), change.right.cols(), base.rows(),
        base.cols());
  }
  return computed(base, base.shape, [base, change](Index first, MatrixView values) {
    base.read_floats(first, values);
    add_change(change, first, values);
  });
}

// An adapter's tensors, of which each is to be used once.
class Adapter {
 public:
  Adapter(const fs::path& folder, const Architecture& architecture) : architecture_(architecture) {
    const auto [config_name, weights_name] = kAdapterFiles;
    if (!is_present(folder / config_name)) {
      fail("{}: has no {}, so it is not an adapter from PEFT", folder.string(), config_name);
    }
    const Json config = read_json(folder / config_name, kLargestAdapterConfig);
    settings_ = with_json_context((folder / config_name).string(),
                                  [&] { return read_lora_settings(config); });
    if (!is_present(folder / weights_name) && is_present(folder / "adapter_model.bin")) {
      fail(
          "{}: the adapter is only in a pickle file (adapter_model.bin), which can run code when "
          "read; if you trust it, load it in PEFT and call save_pretrained, which writes "
          "safetensors",
          folder.string());
    }
    OtherParts others;
    for (const SafeTensor& tensor : read_safetensors(folder / weights_name)) {
      const std::string name = name_in_model(tensor.name);
      if (!tensor.source || tensor.format == nullptr) {
        fail("{}: tensor {} is empty, or not of floats", (folder / weights_name).string(), name);
      }
      if (name.contains(".original_module.") || others.take(tensor, name)) continue;
      Tensor& kept = tensors_[bare_hf_name(name, architecture)] = tensor;
      kept.name = name;
    }
    others.report(folder.string());
    if (tensors_.empty())
      fail("{}: has nothing for the text model", (folder / weights_name).string());
  }

  bool keeps_head_tied() const { return settings_.keeps_head_tied; }
  const Tensor* first_unused() const {
    return tensors_.empty() ? nullptr : &tensors_.begin()->second;
  }

  const Tensor* find(const std::string& hf_name) const {
    const auto found = tensors_.find(bare_hf_name(hf_name, architecture_));
    return found == tensors_.end() ? nullptr : &found->second;
  }
  std::optional<Tensor> take(const std::string& hf_name) {
    auto node = tensors_.extract(bare_hf_name(hf_name, architecture_));
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  // For a matrix with a row for each output, or a table with one for each token.
  std::optional<LowRankChange> take_change(std::string_view hf_name) {
    if (!hf_name.ends_with(".weight")) return std::nullopt;
    const std::string module(hf_name.substr(0, hf_name.rfind('.')));
    const bool is_table = find(module + ".lora_embedding_A") != nullptr;
    const auto down = take(module + (is_table ? ".lora_embedding_A" : ".lora_A.weight"));
    if (!down) return std::nullopt;
    const auto up = take(module + (is_table ? ".lora_embedding_B" : ".lora_B.weight"));
    if (!up || down->shape.size() != 2 || up->shape.size() != 2) {
      fail("{} is not one of a pair of matrices", down->source->origin());
    }
    const float scale =
        settings_.scale(down->name.substr(0, down->name.rfind(".lora_")), down->rows());
    if (is_table) return LowRankChange{transposed(*down), transposed(*up), scale, std::nullopt};
    return LowRankChange{*up, *down, scale, take(module + ".lora_magnitude_vector")};
  }

 private:
  // Without what PEFT's wrappers add.
  static std::string name_in_model(std::string name) {
    constexpr std::string_view kWrapper = "base_model.model.";
    if (name.starts_with(kWrapper)) name.erase(0, kWrapper.size());
    for (const char* part : {".base_layer.", ".modules_to_save.", ".default."}) {
      name = replace_all(name, part, ".");
    }
    return replace_all(name, "_vector.weight", "_vector");
  }

  const Architecture& architecture_;
  LoraSettings settings_;
  std::map<std::string, Tensor> tensors_;
};

// Merges the adapter's pair for this tensor, if it has one.
Tensor with_pair(const Tensor& tensor, const TensorRule& rule, const ModelConfig& sizes,
                 Adapter& adapter) {
  const auto change = adapter.take_change(rule.hf_name);
  if (!change) return tensor;
  // A pair has a row for each output even where the model's own file has a column.
  if (rule.arrangement == Arrangement::kTranspose) return with_change(tensor, *change);
  return from_hf_layout(with_change(to_hf_layout(tensor, rule, sizes), *change), rule, sizes);
}

Tensor adapted(const Tensor& tensor, const TensorRule& rule, const ModelConfig& sizes,
               Adapter& adapter) {
  const std::vector<TensorRule> parts = hf_parts(rule);
  std::vector<Tensor> pieces = split_as_hf(tensor, rule);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (const auto whole = adapter.take(parts[i].hf_name))
      pieces[i] = from_hf_layout(*whole, parts[i], sizes);
    pieces[i] = with_pair(pieces[i], parts[i], sizes, adapter);
  }
  return join_hf_parts(std::move(pieces), rule);
}

// PEFT trains a tied embedding and head apart unless it is told not to, so a change to either
// unties them.
void adapt_tied_head(Tensor before_training, const TensorRule& rule, const ModelConfig& sizes,
                     Adapter& adapter, Checkpoint& model) {
  before_training.name = rule.name;
  Tensor head = adapted(before_training, rule, sizes, adapter);
  const Tensor& embedding = model.at(kEmbeddingTensor);
  // Where only the embedding was saved after it grew, the head grew with it.
  if (adapter.keeps_head_tied() || head.shape != embedding.shape || are_identical(head, embedding))
    return;
  model.tensors.push_back(std::move(head));
}

void adopt_tokenizer(const fs::path& folder, Index embedding_rows, Checkpoint& model) {
  // Trainers often save a tokenizer without its template.
  const std::vector<Metadata::Entry> before = model.metadata.entries();
  for (const auto& [key, value] : before) {
    if (key.starts_with("tokenizer.") && !key.starts_with(kChatTemplateKey) &&
        key != kSplitRuleKey) {
      model.metadata.erase(key);
    }
  }
  import_tokenizer(folder, embedding_rows, model.metadata, model.folder);
  make_printable(architecture_of(model).printed_tokens, model.metadata);
}

}  // namespace

void merge_lora(const fs::path& folder, Checkpoint& model) {
  if (rotates_at_run_time(model) || !transforms_of(model.metadata).empty()) {
    fail("{}: its weights were folded or rotated, so no adapter fits them; use the original",
         model.origin);
  }
  model = without_fusions(model);
  const Architecture& architecture = architecture_of(model);
  ModelConfig sizes = read_config(model);
  Adapter adapter(folder, architecture);
  const Index base_vocabulary = sizes.vocabulary;
  if (const Tensor* whole = adapter.find(tensor_rules(architecture, sizes).front().hf_name)) {
    sizes.vocabulary = whole->rows();
  }
  if (sizes.vocabulary != base_vocabulary && !has_tokenizer(folder)) {
    fail("{}: its embedding has {} rows and the model's {}, so it needs its own tokenizer",
         folder.string(), sizes.vocabulary, base_vocabulary);
  }
  const Tensor base_embedding = model.at(kEmbeddingTensor);
  for (const TensorRule& rule : tensor_rules(architecture, sizes)) {
    const auto own = std::ranges::find(model.tensors, rule.name, &Tensor::name);
    if (own == model.tensors.end()) {
      if (rule.name == kHeadTensor) adapt_tied_head(base_embedding, rule, sizes, adapter, model);
    } else if (!rule.hf_name.empty()) {
      *own = adapted(*own, rule, sizes, adapter);
    }
  }
  if (const Tensor* unused = adapter.first_unused()) {
    fail("{} has no place in {}; merge this adapter in PEFT, with merge_and_unload",
         unused->source->origin(), model.origin);
  }
  if (has_tokenizer(folder)) adopt_tokenizer(folder, sizes.vocabulary, model);
  if (sizes.vocabulary != base_vocabulary) {
    model.metadata.set(architecture.key("vocab_size"),
                       static_cast<std::uint32_t>(sizes.vocabulary));
  }
  with_context(folder.string(), [&] { read_config(model); });
}

}  // namespace bitmill
