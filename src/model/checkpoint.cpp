#include "model/checkpoint.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "containers/gguf.h"
#include "containers/hub.h"
#include "containers/paths.h"
#include "model/hf_folder.h"
#include "model/lora.h"
#include "model/model_keys.h"
#include "model/overrides.h"
#include "model/random_model.h"
#include "text/hf_tokenizer.h"
#include "text/tokenizer_spec.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

// Letters of other scripts pass; nothing that a shell or a path gives meaning to does.
std::string safe_name(std::string name) {
  std::ranges::replace_if(
      name,
      [](unsigned char code) {
        return code < 0x80 && std::isalnum(code) == 0 && code != '.' && code != '_';
      },
      '-');
  name.erase(0, name.find_first_not_of(".-"));
  return name.empty() ? "model" : name;
}

// "Model-7B-F16-00001-of-00002.gguf" gives "Model-7B": a new file's name gets its own type.
std::string name_of_gguf(const fs::path& path) {
  std::string name = path.extension() == ".gguf" ? path.stem() : path.filename();
  name = name.substr(0, name.rfind("-00001-of-"));
  const std::size_t separator = name.find_last_of("-.");
  if (separator != std::string::npos) {
    std::string type = name.substr(separator + 1);
    for (const std::string_view size : {"_S", "_M", "_L"}) {
      if (type.ends_with(size)) type.resize(type.size() - size.size());
    }
    if (find_format(type) != nullptr) name.resize(separator);
  }
  return safe_name(name);
}

fs::path whole_path(const fs::path& folder) {
  const fs::path path = fs::absolute(folder).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

std::string name_of_folder(const fs::path& folder) {
  fs::path path = whole_path(folder);
  if (const auto hub_name = hub_name_of(path)) path = *hub_name;
  return safe_name(path.filename());
}

// As in "135M" and "1.7B". Ollama and the hub show it.
std::string size_label(const std::vector<Tensor>& tensors) {
  double count = 0;
  for (const Tensor& tensor : tensors) count += static_cast<double>(tensor.elements()) / 1000;
  std::string_view units = "KMBT";
  for (; count >= 1000 && units.size() > 1; units.remove_prefix(1)) count /= 1000;
  return fmt::format("{:.{}f}{}", count, count < 10 ? 1 : 0, units.front());
}

bool is_single_file(const ModelLocation& location) {
  const fs::path path = location.model;
  if (!is_present(path) || fs::is_directory(path)) return false;
  if (path.extension() == ".safetensors" || path.extension() == ".json") {
    fail("{}: name the model's folder, not a file in it", location.model);
  }
  return true;
}

// A Hugging Face folder, here or on the hub. At first only its small files are sure to be there.
class ModelFolder {
 public:
  explicit ModelFolder(const ModelLocation& location) : origin_(location.model), path_(origin_) {
    if (is_present(path_)) return;
    HubModel& hub = hub_.emplace(location.model, location.revision);
    path_ = hub.folder();
    hub.fetch("config.json");
    for (const char* file : kTokenizerFiles) {
      if (!has_tokenizer(path_)) hub.fetch(file);
    }
  }

  const fs::path& path() const { return path_; }

  void fetch(const std::string& file) {
    if (hub_) hub_->fetch(file);
  }
  void fetch_weights() {
    if (hub_) hub_->fetch_weights();
  }

  void require_config() const {
    if (is_present(path_ / "config.json")) return;
    for (const std::string& name : hub_ ? hub_->names() : names_in(path_)) {
      if (name.ends_with(".gguf")) {
        fail("{}: has no config.json; to use {}, give the path of that file", origin_, name);
      }
      if (name == "adapter_config.json") {
        fail("{}: a LoRA adapter, not a whole model; name its base, and give this with --lora",
             origin_);
      }
    }
    fail("{}: has no config.json, so it is not a Hugging Face model", origin_);
  }

 private:
  std::string origin_;
  fs::path path_;
  std::optional<HubModel> hub_;
};

Checkpoint open_folder(const ModelLocation& location, const Metadata& overrides) {
  ModelFolder folder(location);
  folder.require_config();
  HfConfig config = read_hf_config(folder.path());  // Any refusal comes before the long download.
  folder.fetch_weights();
  Checkpoint checkpoint{location.model,
                        name_of_folder(folder.path()),
                        {},
                        read_hf_tensors(folder.path(), config),
                        folder.path()};
  Metadata& metadata = checkpoint.metadata;
  metadata.set("general.architecture", std::string(config.architecture->name));
  metadata.set("general.type", std::string("model"));
  metadata.set("general.name", checkpoint.name);
  metadata.set("general.size_label", size_label(checkpoint.tensors));
  const fs::path snapshot = whole_path(folder.path());
  if (const auto hub_name = hub_name_of(snapshot)) {
    metadata.set(kSourceKey, *hub_name);
    metadata.set(kRevisionKey, snapshot.filename().string());
  }
  write_size_keys(*config.architecture, config.sizes, metadata);
  for (const auto& [key, value] : config.keys.entries()) metadata.set(key, value);
  read_hf_tokenizer(folder.path(), config.sizes.vocabulary, overrides, metadata);
  make_printable(config.architecture->printed_tokens, metadata);
  return checkpoint;
}

fs::path adapter_folder(const ModelLocation& location) {
  if (is_present(location.lora) && !fs::is_directory(location.lora)) {
    fail("{}: --lora takes the folder that PEFT saved, not a file", location.lora);
  }
  ModelFolder folder({location.lora});
  for (const char* file : kAdapterFiles) folder.fetch(file);
  return folder.path();
}

bool is_random(const ModelLocation& location) {
  return location.model.starts_with(kRandomPrefix) && !is_present(location.model);
}

Checkpoint open_random(const ModelLocation& location) {
  return random_checkpoint(std::string_view(location.model).substr(kRandomPrefix.size()));
}

Checkpoint open_file(const std::string& path) {
  GgufFile file = read_gguf(path);
  return {path, name_of_gguf(path), std::move(file.metadata), std::move(file.tensors)};
}

}  // namespace

const Tensor* Checkpoint::find(std::string_view tensor_name) const {
  const auto found = std::ranges::find(tensors, tensor_name, &Tensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

const Tensor& Checkpoint::at(std::string_view tensor_name) const {
  const Tensor* tensor = find(tensor_name);
  if (tensor == nullptr) fail("{}: tensor {} is missing", origin, tensor_name);
  return *tensor;
}

Checkpoint open_checkpoint(const ModelLocation& location) {
  const Metadata overrides = parse_overrides(location.overrides);
  const fs::path adapter = location.lora.empty() ? fs::path() : adapter_folder(location);
  Checkpoint checkpoint = is_random(location)        ? open_random(location)
                          : is_single_file(location) ? open_file(location.model)
                                                     : open_folder(location, overrides);
  if (!adapter.empty()) {
    merge_lora(adapter, checkpoint);
    checkpoint.adapter = adapter;
    checkpoint.name = model_name(location);
    checkpoint.metadata.set("general.name", checkpoint.name);
  }
  apply_overrides(overrides, checkpoint.metadata);
  return checkpoint;
}

std::string model_name(const ModelLocation& location) {
  const std::string base =
      is_single_file(location) ? name_of_gguf(location.model) : name_of_folder(location.model);
  return location.lora.empty() ? base : base + '-' + name_of_folder(location.lora);
}

Metadata open_tokenizer_metadata(const ModelLocation& location) {
  const Metadata overrides = parse_overrides(location.overrides);
  Metadata metadata;
  const bool needs_model = is_random(location) || !location.lora.empty();
  if (needs_model || is_single_file(location)) {
    const Metadata all =
        needs_model ? open_checkpoint(location).metadata : read_gguf_metadata(location.model);
    for (const auto& [key, value] : all.entries()) {
      if (key.starts_with("tokenizer.")) metadata.set(key, value);
    }
  } else {
    read_hf_tokenizer(ModelFolder(location).path(), 0, overrides, metadata);
  }
  apply_overrides(overrides, metadata);
  return metadata;
}

TensorRole role_of(std::string_view tensor_name) {
  constexpr std::string_view kLayerPrefix = "blk.";
  std::string_view role = tensor_name;
  Index layer = -1;
  if (role.starts_with(kLayerPrefix)) {
    std::uint32_t number = 0;
    const auto [end, error] =
        std::from_chars(role.begin() + kLayerPrefix.size(), role.end(), number);
    if (error == std::errc() && end != role.end() && *end == '.') {
      layer = number;
      role = {end + 1, role.end()};
    }
  }
  return {layer, std::string(role.substr(0, role.rfind('.')))};
}

}  // namespace bitmill
