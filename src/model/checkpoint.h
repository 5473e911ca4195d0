#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "containers/metadata.h"
#include "containers/tensor.h"
#include "model/config.h"

namespace bitmill {

// A model as GGUF describes one (keys, tensor names, row order), whatever container it came from.
struct Checkpoint {
  std::string origin;  // As the user named it, for messages.
  std::string name;    // Safe as the start of a file name.
  Metadata metadata;
  std::vector<Tensor> tensors;
  std::filesystem::path folder{};   // Of the Hugging Face files; empty for a GGUF.
  std::filesystem::path adapter{};  // The folder of one that has been merged in.

  const Tensor* find(std::string_view tensor_name) const;
  const Tensor& at(std::string_view tensor_name) const;
};

// What every command's MODEL, --revision, --override-kv and --lora say.
struct ModelLocation {
  std::string model;  // A GGUF file, a Hugging Face folder, a name on the hub, or random:SHAPE.
  std::string revision = "main";
  std::vector<std::string> overrides{};  // Each KEY=TYPE:VALUE.
  std::string lora{};                    // An adapter's folder or name on the hub.
};

// Reads headers only; tensors are read when asked for. A GGUF of any architecture opens.
Checkpoint open_checkpoint(const ModelLocation& location);

// What its Checkpoint::name will be, without opening or downloading anything.
std::string model_name(const ModelLocation& location);

// The `tokenizer.` keys alone, without downloading or needing the weights.
Metadata open_tokenizer_metadata(const ModelLocation& location);

// Whether the forward pass knows this architecture.
bool can_run(const Checkpoint& checkpoint);

// Whether, besides, every token goes through every matrix.
bool runs_without_experts(const Checkpoint& checkpoint);

// Fails unless the model can be run and each tensor is present with the shape that the keys imply.
ModelConfig read_config(const Checkpoint& checkpoint);

// "blk.3.attn_q.weight" gives 3 and "attn_q"; a tensor outside the layers has layer -1.
struct TensorRole {
  Index layer;
  std::string role;
};
TensorRole role_of(std::string_view tensor_name);

}  // namespace bitmill
