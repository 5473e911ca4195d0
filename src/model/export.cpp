#include "model/export.h"

#include <algorithm>
#include <cassert>
#include <map>

#include "base/progress.h"
#include "containers/gguf.h"
#include "containers/paths.h"
#include "containers/rearrange.h"
#include "containers/safetensors.h"
#include "formats/opaque.h"
#include "model/hf_folder.h"
#include "model/hf_layout.h"
#include "model/hf_quantization.h"
#include "model/model_keys.h"
#include "model/rotation_keys.h"
#include "text/hf_tokenizer.h"
#include "text/strings.h"
#include "text/tokenizer_spec.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

// Parts of the names of tensors that are small, or are not the matrix of a product. "^" stands for
// the start of a name.
struct NeverQuantized {
  std::string_view architecture;  // Empty for all.
  std::vector<std::string_view> parts;
};

std::span<const NeverQuantized> never_quantized() {
  // clang-format off
  static const std::vector<NeverQuantized> rules{
      {"", {"_norm.weight", "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight", "engram_gate.weight",
            "^position_embd.weight", "^token_types.weight", "altup", "laurel",
            "per_layer_model_proj", "ssm_conv1d", "shortconv.conv.weight", "attn_rel_b.weight",
            "indexer.k_proj.weight", "indexer.q_proj.weight",
            // RWKV.
            "time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight",
            "time_mix_w2.weight", "time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight",
            "time_mix_a0.weight", "time_mix_a1.weight", "time_mix_a2.weight", "time_mix_g1.weight",
            "time_mix_g2.weight", "time_mix_decay_w1.weight", "time_mix_decay_w2.weight",
            "time_mix_lerp_fused.weight",
            // Vision and audio.
            ".position_embd", ".rel_pos", ".patch_embd", ".patch_merger", "sam.pos_embd",
            "sam.neck.", "sam.net_", "conv2d_spatial.weight", "conv_dw", "^a.conv1d.",
            "^a.gen.wav.quant.", "a.rvq.codebook", "mm.a.code_embd"}},
      {"glm5-next", {"hc_", "indexer.attn_q_b", "indexer.attn_k", "indexer.proj",
                     "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight",
                     "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight",
                     "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight"}},
      {"inkling2", {"_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight",
                    ".loop_"}},
      {"kimi-k31", {"indexer.attn_q_b", "indexer.attn_k", "indexer.proj"}},
      {"limite", {"attn_gate.weight", "attn_ve_gate.weight", "mudd_"}},
      {"metis16", {"^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"}},
      {"vllm-decision2", {"^decision."}},
      {"xing4_0", {"hc_"}},
      {"zaya1", {"ffn_router_", "cca_conv_grp"}}};
  // clang-format on
  return rules;
}

std::uint32_t file_type_of(const Format& format) {
  constexpr std::uint32_t kMostlyBF16 = 32;
  return format.storage == Storage::kBF16 ? kMostlyBF16 : format.gguf_type;
}

Index copy_all(std::span<const Tensor> tensors, const TensorWriter& writer) {
  Progress progress("Writing", static_cast<double>(writer.bytes()));
  Index unflushed = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    copy_tensor(tensors[i], writer, i);
    constexpr Index kWorthFlushing = 1 << 24;
    unflushed += writer.tensors()[i].bytes();
    if (unflushed > kWorthFlushing) {
      writer.start_flush(i);
      unflushed = 0;
    }
    progress.advance(static_cast<double>(writer.tensors()[i].bytes()));
  }
  return writer.bytes();
}

std::vector<Tensor> as_hugging_face_has_them(const Checkpoint& checkpoint, bool packs) {
  const ModelConfig sizes = read_config(checkpoint);
  if (rotates_at_run_time(checkpoint)) {
    fail("{}: its weights need a rotation at run time, which only GGUF can say", checkpoint.origin);
  }
  std::vector<Tensor> tensors;
  for (const TensorRule& rule : tensor_rules(architecture_of(checkpoint), sizes)) {
    if (rule.hf_name.empty() || (!rule.is_required && checkpoint.find(rule.name) == nullptr))
      continue;
    const std::vector<TensorRule> parts = hf_parts(rule);
    const std::vector<Tensor> pieces = split_as_hf(checkpoint.at(rule.name), rule);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const bool is_packed = packs && !pieces[i].format->is_float();
      tensors.push_back(
          to_hf_layout(pieces[i], is_packed ? for_quantized(parts[i]) : parts[i], sizes));
    }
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
  make_printable(architecture_of(checkpoint).printed_tokens, original);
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

Index write_folder(const Checkpoint& checkpoint, std::span<const Tensor> tensors,
                   std::vector<TensorInfo> slots, const Format& format, const Json& quantization,
                   const fs::path& folder) {
  fs::remove_all(folder);
  if (std::error_code error; !fs::create_directory(folder, error)) {
    fail("{}: cannot create: {}", folder.string(), error.message());
  }
  write_hf_config(checkpoint, format, quantization, folder);
  write_tokenizer(checkpoint, folder);
  SafetensorsWriter::Notes notes;
  if (const auto text = checkpoint.metadata.text(kProvenanceKey))
    notes[kProvenanceKey] = as_valid_utf8(*text);
  return copy_all(tensors, SafetensorsWriter(folder, std::move(slots),
                                             SafetensorsWriter::kUsualShardSize, notes));
}

}  // namespace

bool is_quantizable(const TensorInfo& tensor, std::string_view architecture) {
  if (architecture == "inkling2_loop") architecture = "inkling2";
  const std::string name = "^" + tensor.name;
  const auto is_in_name = [&](std::string_view part) { return name.contains(part); };
  const auto spares = [&](const NeverQuantized& rule) {
    return (rule.architecture.empty() || rule.architecture == architecture) &&
           std::ranges::any_of(rule.parts, is_in_name);
  };
  return tensor.rows() > 1 && name.ends_with("weight") && !is_opaque(*tensor.format) &&
         std::ranges::none_of(never_quantized(), spares);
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
  const std::string architecture = checkpoint.metadata.text("general.architecture").value_or("");
  for (TensorInfo& slot : slots) {
    if (is_opaque(*slot.format)) continue;
    slot.format = is_quantizable(slot, architecture) ? &format : &float_format(Storage::kF32);
  }
  return copy_all(checkpoint.tensors,
                  GgufWriter(output, with_file_type(checkpoint.metadata, file_type_of(format)),
                             std::move(slots), split_size));
}

Index export_hf_folder(const Checkpoint& checkpoint, const Format& format, StagedOutput& output) {
  assert(format.is_float());
  const std::vector<Tensor> tensors =
      as_hugging_face_has_them(without_fusions(checkpoint), /*packs=*/false);
  std::vector<TensorInfo> slots(tensors.begin(), tensors.end());
  for (TensorInfo& slot : slots) slot.format = &format;
  return write_folder(checkpoint, tensors, std::move(slots), format, {}, output.path());
}

Index export_as_it_is(const Checkpoint& checkpoint, const TensorWriter& writer) {
  return copy_all(checkpoint.tensors, writer);
}

Index export_packed_folder(const Checkpoint& checkpoint, const PackingStyle& style,
                           StagedOutput& output) {
  const std::vector<Tensor> whole = as_hugging_face_has_them(checkpoint, /*packs=*/true);
  const Format& floats = folder_float_format(checkpoint);
  // Wider types go first, so that each tensor is aligned for its own.
  std::multimap<Index, std::pair<Tensor, const Format*>, std::greater<>> by_width;
  for (const Tensor& tensor : whole) {
    if (tensor.format->is_float()) {
      by_width.emplace(floats.block_bytes, std::pair(tensor, &floats));
      continue;
    }
    for (const Tensor& part : packed_parts(tensor, style))
      by_width.emplace(part.format->block_bytes, std::pair(part, part.format));
  }
  std::vector<Tensor> tensors;
  std::vector<TensorInfo> slots;
  for (const auto& [width, entry] : by_width)
    slots.emplace_back(tensors.emplace_back(entry.first)).format = entry.second;
  return write_folder(checkpoint, tensors, std::move(slots), floats,
                      describe_quantization(whole, style), output.path());
}

const Format& folder_float_format(const Checkpoint& checkpoint) {
  const Storage storage = checkpoint.at(kEmbeddingTensor).format->storage;
  return float_format(storage == Storage::kBF16 || storage == Storage::kF32 ? Storage::kBF16
                                                                            : Storage::kF16);
}

Checkpoint widened(Checkpoint checkpoint) {
  for (Tensor& tensor : checkpoint.tensors) {
    if (const Format& format = *tensor.format;
        !format.is_float() && (!format.is_in_gguf() || tensor.column_order)) {
      tensor = decoded(tensor);
      tensor.format = &widened_format(format);
    }
    tensor.inputs = {};
  }
  return checkpoint;
}

}  // namespace bitmill
