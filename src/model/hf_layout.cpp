#include "model/hf_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/progress.h"
#include "containers/rearrange.h"

namespace bitmill {
namespace {

// The beginnings of the names of the parts, which follow an optional "model.".
constexpr std::array<std::string_view, 10> kOtherParts{
    "vision_",      "visual", "multi_modal_projector", "image_newline", "connector",
    "embed_vision", "audio_", "embed_audio",           "mm_projector",  "mtp"};

void remove_start(std::string_view& text, std::string_view start) {
  if (text.starts_with(start)) text.remove_prefix(start.size());
}

}  // namespace

Tensor from_hf_layout(Tensor stored, const TensorRule& rule, const ModelConfig& sizes) {
  // As PyTorch gives shapes, since the message is about its file.
  const std::vector<Index> actual(stored.shape.rbegin(), stored.shape.rend());
  std::vector<Index> expected = rule.shape;
  if (rule.arrangement != Arrangement::kTranspose) std::ranges::reverse(expected);
  if (actual != expected) {
    fail("{} has the shape {}, and config.json implies {}", stored.source->origin(), actual,
         expected);
  }
  stored.name = rule.name;
  if (rule.arrangement == Arrangement::kSame) return stored;
  if (rule.arrangement == Arrangement::kTranspose) return transposed(std::move(stored));
  return interleave_head_halves(std::move(stored), sizes.head_size);
}

Tensor to_hf_layout(Tensor tensor, const TensorRule& rule, const ModelConfig& sizes) {
  tensor.name = rule.hf_name;
  if (rule.arrangement == Arrangement::kSame) return tensor;
  if (rule.arrangement == Arrangement::kTranspose) return transposed(std::move(tensor));
  return separate_head_halves(std::move(tensor), sizes.head_size);
}

std::string bare_hf_name(std::string_view name, const Architecture& architecture) {
  for (const char* start : {"model.language_model.", "model.text_model.", "language_model."}) {
    remove_start(name, start);
  }
  remove_start(name, architecture.hf_prefix);
  return std::string(name);
}

bool OtherParts::take(const TensorInfo& tensor, std::string_view name) {
  remove_start(name, "model.");
  const auto begins_name = [&](std::string_view start) { return name.starts_with(start); };
  if (std::ranges::none_of(kOtherParts, begins_name)) return false;
  sizes_[std::string(name.substr(0, name.find('.')))] += tensor.elements();
  return true;
}

void OtherParts::report(std::string_view origin) const {
  if (sizes_.empty()) return;
  std::vector<std::string> parts;
  parts.reserve(sizes_.size());
  for (const auto& [name, size] : sizes_) {
    parts.push_back(fmt::format("{:.80} ({} weights)", name, size));
  }
  notice(fmt::format("Of {}, only the text model is read. Left out: {}.", origin,
                     fmt::join(parts, ", ")));
}

}  // namespace bitmill
