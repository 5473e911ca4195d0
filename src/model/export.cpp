#include "model/export.h"

#include <algorithm>
#include <array>
#include <cassert>

#include "base/progress.h"
#include "containers/gguf.h"
#include "containers/paths.h"
#include "containers/rearrange.h"
#include "containers/safetensors.h"
#include "model/hf_folder.h"
#include "model/model_keys.h"
#include "text/hf_tokenizer.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

// Parts of the names of tensors that are small, or are not the matrix of a product.
// clang-format off
constexpr auto kNeverQuantized = std::to_array<std::string_view>({
    "_norm.weight", "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight", "position_embd",
    "token_types.weight", "altup", "laurel", "per_layer_model_proj", "ssm_conv1d",
    "shortconv.conv.weight", "conv_dw", "attn_rel_b.weight", ".rel_pos", ".patch_embd",
    "time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight",
    "time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight", "time_mix_a0.weight",
    "time_mix_a1.weight", "time_mix_a2.weight", "time_mix_g1.weight", "time_mix_g2.weight",
    "time_mix_decay_w1.weight", "time_mix_decay_w2.weight", "time_mix_lerp_fused.weight",
    "engram_gate.weight", "conv2d_spatial.weight", "indexer.k_proj.weight", "indexer.q_proj.weight",
    "sam.pos_embd", "sam.neck.", "sam.net_", ".patch_merger", "a.rvq.codebook", "mm.a.code_embd",
    "a.conv1d."});
// clang-format on

std::uint32_t file_type_of(const Format& format) {
  constexpr std::uint32_t kMostlyBF16 = 32;
  return format.storage == Storage::kBF16 ? kMostlyBF16 : format.gguf_type;
}

Index copy_all(std::span<const Tensor> tensors, const TensorWriter& writer) {
  Progress progress("Writing", static_cast<double>(writer.bytes()));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    copy_tensor(tensors[i], writer, i);
    progress.advance(static_cast<double>(writer.tensors()[i].bytes()));
  }
  return writer.bytes();
}

std::vector<Tensor> as_hugging_face_has_them(const Checkpoint& checkpoint) {
  const ModelConfig sizes = read_config(checkpoint);
  std::vector<Tensor> tensors;
  for (const TensorRule& rule : tensor_rules(architecture_of(checkpoint), sizes)) {
    if (rule.hf_name.empty() || (!rule.is_required && checkpoint.find(rule.name) == nullptr))
      continue;
    Tensor tensor = checkpoint.at(rule.name);
    if (rule.arrangement == Arrangement::kTranspose) {
      tensor = transposed(std::move(tensor));
    } else if (rule.arrangement == Arrangement::kInterleaveHeadHalves) {
      tensor = separate_head_halves(std::move(tensor), sizes.head_size);
    }
    tensor.name = rule.hf_name;
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

// The original files say more than GGUF's keys can, but only while those keys are as they were
// read.
bool has_original_tokenizer(const Checkpoint& checkpoint) {
  if (checkpoint.folder.empty()) return false;
  Metadata original;
  read_hf_tokenizer(checkpoint.folder, checkpoint.at(kEmbeddingTensor).rows(), checkpoint.metadata,
                    original);
  return std::ranges::all_of(checkpoint.metadata.entries(), [&](const Metadata::Entry& entry) {
    const Metadata::Value* value = original.find(entry.first);
    return !entry.first.starts_with("tokenizer.") || (value != nullptr && *value == entry.second);
  });
}

void write_tokenizer(const Checkpoint& checkpoint, const fs::path& folder) {
  with_context(checkpoint.origin, [&] { export_tokenizer(checkpoint.metadata, folder); });
  if (!has_original_tokenizer(checkpoint)) return;
  for (const char* name : kTokenizerFiles) {
    if (!is_present(checkpoint.folder / name)) continue;
    OutputFile(folder / name).write_at(0, MappedFile(checkpoint.folder / name).bytes());
  }
}

}  // namespace

bool is_quantizable(const TensorInfo& tensor) {
  const auto is_in_name = [&](std::string_view part) {
    return tensor.name.find(part) != std::string::npos;
  };
  return tensor.rows() > 1 && tensor.name.ends_with("weight") &&
         std::ranges::none_of(kNeverQuantized, is_in_name);
}

Metadata with_file_type(Metadata metadata, std::uint32_t file_type) {
  constexpr std::uint32_t kQuantizationVersion = 2;
  metadata.set("general.file_type", file_type);
  metadata.set("general.quantization_version", kQuantizationVersion);
  return metadata;
}

Index export_gguf(const Checkpoint& checkpoint, const Format& format, StagedOutput& output,
                  Index split_size) {
  assert(format.is_float());
  std::vector<TensorInfo> slots(checkpoint.tensors.begin(), checkpoint.tensors.end());
  for (TensorInfo& slot : slots) {
    slot.format = is_quantizable(slot) ? &format : &float_format(Storage::kF32);
  }
  return copy_all(checkpoint.tensors,
                  GgufWriter(output, with_file_type(checkpoint.metadata, file_type_of(format)),
                             std::move(slots), split_size));
}

Index export_hf_folder(const Checkpoint& checkpoint, const Format& format, StagedOutput& output) {
  assert(format.is_float());
  const std::vector<Tensor> tensors = as_hugging_face_has_them(checkpoint);
  std::vector<TensorInfo> slots(tensors.begin(), tensors.end());
  for (TensorInfo& slot : slots) slot.format = &format;
  const fs::path folder = output.path();
  if (std::error_code error; !fs::create_directory(folder, error)) {
    fail("{}: cannot create: {}", folder.string(), error.message());
  }
  write_hf_config(checkpoint, format, folder);
  write_tokenizer(checkpoint, folder);
  return copy_all(tensors, SafetensorsWriter(folder, std::move(slots)));
}

}  // namespace bitmill
