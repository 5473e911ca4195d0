#include "model/rotation_keys.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "model/architecture.h"

namespace bitmill {
namespace {

constexpr std::string_view kTransform = "normalized-sylvester-walsh-hadamard";
constexpr std::string_view kAxis = "input-last-dimension";

std::string key(std::string_view ending) { return fmt::format("prism.hadamard.{}", ending); }

bool lists(const Metadata& metadata, std::string_view ending, std::string_view name) {
  const auto* names = metadata.array<std::string>(key(ending));
  return names != nullptr && std::ranges::find(*names, name) != names->end();
}

std::vector<float> explicit_signs(const Metadata& metadata, Index width) {
  const auto* widths = metadata.array<std::int32_t>(key("sign_widths"));
  const auto* values = metadata.array<std::int32_t>(key("sign_values"));
  Index first = 0;
  for (std::size_t i = 0; widths != nullptr && values != nullptr && i < widths->size(); ++i) {
    const Index count = (*widths)[i];
    if (count < 0 || first + count > std::ssize(*values)) break;
    const auto signs = std::span(*values).subspan(first, count);
    if (count == width && std::ranges::all_of(signs, [](int s) { return s == 1 || s == -1; })) {
      return {signs.begin(), signs.end()};
    }
    first += count;
  }
  fail("{} has no {} signs", key("sign_values"), width);
}

Hadamard read_rotation(const Metadata& metadata, Index width) {
  const Index version = metadata.integer(key("version")).value_or(0);
  const std::string mode = metadata.text(key("sign_mode")).value_or("");
  if ((version != 1 && version != 2) || metadata.text(key("transform")) != kTransform ||
      metadata.text(key("axis")) != kAxis || metadata.flag(key("gdn_v_grouped")).value_or(false) ||
      (mode != "identity" && mode != "explicit")) {
    fail("the {}* keys describe a rotation that is not known", key(""));
  }
  const Index block = metadata.integer(key("block_size")).value_or(0);
  if (block < 1 || !std::has_single_bit(static_cast<std::uint64_t>(block)) || width % block != 0) {
    fail("{} is {}, and must be a power of two that divides {}", key("block_size"), block, width);
  }
  return {block, mode == "identity" ? std::vector(width, 1.0F) : explicit_signs(metadata, width)};
}

Hadamard rotation_if_listed(const Checkpoint& checkpoint, std::string_view list,
                            const Tensor& tensor) {
  return with_context(checkpoint.origin, [&] {
    const bool listed =
        rotates_at_run_time(checkpoint) && lists(checkpoint.metadata, list, tensor.name);
    return listed ? read_rotation(checkpoint.metadata, tensor.cols()) : Hadamard();
  });
}

}  // namespace

bool rotates_at_run_time(const Checkpoint& checkpoint) {
  return checkpoint.metadata.find(key("version")) != nullptr;
}

Hadamard input_rotation(const Checkpoint& checkpoint, const Tensor& matrix) {
  if (matrix.name == kEmbeddingTensor) return embedding_rotation(checkpoint);
  return rotation_if_listed(checkpoint, "weight_names", matrix);
}

Hadamard embedding_rotation(const Checkpoint& checkpoint) {
  return rotation_if_listed(checkpoint, "inverse_weight_names", checkpoint.at(kEmbeddingTensor));
}

void check_may_rotate(const Checkpoint& checkpoint) {
  const std::string name = checkpoint.metadata.text("general.architecture").value_or("");
  if (name != "llama" && name != "qwen3") {
    fail("{}: --rotate is for the llama and qwen3 architectures; no runtime rotates a '{}' model",
         checkpoint.origin, name);
  }
  if (rotates_at_run_time(checkpoint)) fail("{}: is rotated already", checkpoint.origin);
}

void write_rotation_keys(std::span<const Hadamard> rotations, std::vector<std::string> matrices,
                         Metadata& metadata) {
  std::vector<std::int32_t> widths;
  std::vector<std::int32_t> signs;
  for (const Hadamard& rotation : rotations) {
    widths.push_back(static_cast<std::int32_t>(rotation.signs.size()));
    for (const float sign : rotation.signs) signs.push_back(sign < 0 ? -1 : 1);
  }
  const bool tied = std::erase(matrices, kEmbeddingTensor) > 0;
  metadata.set(key("version"), std::uint32_t{tied ? 2U : 1U});
  metadata.set(key("block_size"), static_cast<std::uint32_t>(rotations[0].block));
  metadata.set(key("transform"), std::string(kTransform));
  metadata.set(key("axis"), std::string(kAxis));
  metadata.set(key("sign_mode"), std::string("explicit"));
  metadata.set(key("sign_widths"), std::move(widths));
  metadata.set(key("sign_values"), std::move(signs));
  metadata.set(key("weight_names"), std::move(matrices));
  if (!tied) return;
  metadata.set(key("tied_output"), true);
  metadata.set(key("inverse_weight_names"), std::vector{std::string(kEmbeddingTensor)});
}

}  // namespace bitmill
