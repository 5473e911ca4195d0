#include "model/hf_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/progress.h"
#include "containers/rearrange.h"
#include "formats/trellis.h"

namespace bitmill {
namespace {

// The beginnings of the names of the parts, which follow an optional "model.".
constexpr std::array<std::string_view, 10> kOtherParts{
    "vision_",      "visual", "multi_modal_projector", "image_newline", "connector",
    "embed_vision", "audio_", "embed_audio",           "mm_projector",  "mtp"};

void remove_start(std::string_view& text, std::string_view start) {
  if (text.starts_with(start)) text.remove_prefix(start.size());
}

// In GGUF's order of dimensions.
std::vector<Index> hf_shape(const TensorRule& rule) {
  std::vector<Index> shape = rule.shape;
  if (rule.arrangement == Arrangement::kTranspose) std::ranges::reverse(shape);
  if (rule.arrangement == Arrangement::kOnlyRow ||
      rule.arrangement == Arrangement::kDealConvolution) {
    shape.insert(shape.begin() + 1, 1);
  }
  return shape;
}

Tensor with_each_value(const Tensor& tensor, float (*change)(float)) {
  return computed(tensor, tensor.shape, [tensor, change](Index first, MatrixView values) {
    tensor.read_floats(first, values);
    for (Index row = 0; row < values.rows; ++row) {
      std::ranges::transform(values.row(row), values[row], change);
    }
  });
}

// A shape that padding does not explain is left for the caller to report.
Tensor without_padding(const Tensor& padded, const std::vector<Index>& shape) {
  const TrellisShape whole(shape.back(), shape[0], 0);
  if (padded.shape == shape || padded.shape != std::vector{whole.cols, whole.rows}) return padded;
  Tensor tensor = computed(padded, shape, [padded](Index first, MatrixView values) {
    Matrix wide(values.rows, padded.cols());
    padded.read_floats(first, wide.view());
    for (Index row = 0; row < values.rows; ++row) std::copy_n(wide[row], values.cols, values[row]);
  });
  tensor.format = padded.format;
  return tensor;
}

// Reads the value heads as a table of `ways` lines, column by column.
Tensor dealt(Tensor tensor, const TensorRule& rule, const ModelConfig& sizes, Index ways) {
  const Index heads = sizes.delta_value_heads;
  if (ways == 1 || ways == heads) return tensor;
  const bool by_columns = rule.arrangement == Arrangement::kDealColumns || tensor.shape.size() == 1;
  const Index length = by_columns ? tensor.cols() : tensor.rows();
  const Index head_size = length == heads ? 1 : sizes.delta_head_size;
  const auto source_of = [=, start = length - heads * head_size](Index place) {
    if (place < start) return place;
    const Index head = (place - start) / head_size;
    return place + (head % ways * (heads / ways) + head / ways - head) * head_size;
  };
  return by_columns ? picked_columns(tensor, source_of) : picked_rows(std::move(tensor), source_of);
}

Tensor arranged_for_gguf(Tensor tensor, const TensorRule& rule, const ModelConfig& sizes) {
  using enum Arrangement;
  switch (rule.arrangement) {
    case kTranspose:
      return transposed(std::move(tensor));
    case kInterleaveHeadHalves:
      return interleave_head_halves(std::move(tensor), sizes.head_size);
    case kAddOne:
      return with_each_value(tensor, [](float value) { return value + 1; });
    case kDealDecay:
      tensor = with_each_value(tensor, [](float value) { return -std::exp(value); });
      [[fallthrough]];
    case kDealRows:
    case kDealColumns:
    case kDealConvolution:
      return dealt(std::move(tensor), rule, sizes, sizes.delta_key_heads);
    default:
      return tensor;
  }
}

Tensor arranged_for_hf(Tensor tensor, const TensorRule& rule, const ModelConfig& sizes) {
  using enum Arrangement;
  switch (rule.arrangement) {
    case kTranspose:
      return transposed(std::move(tensor));
    case kInterleaveHeadHalves:
      return separate_head_halves(std::move(tensor), sizes.head_size);
    case kAddOne:
      return with_each_value(tensor, [](float value) { return value - 1; });
    case kDealDecay:
      tensor = with_each_value(tensor, [](float value) { return std::log(-value); });
      [[fallthrough]];
    case kDealRows:
    case kDealColumns:
    case kDealConvolution:
      return dealt(std::move(tensor), rule, sizes, sizes.delta_value_heads / sizes.delta_key_heads);
    default:
      return tensor;
  }
}

}  // namespace

void check_hf_shape(const Tensor& stored, const std::vector<Index>& shape) {
  if (stored.shape == shape) return;
  // As PyTorch gives shapes, since the message is about its file.
  fail("{} has the shape {}, and config.json implies {}", stored.source->origin(),
       std::vector(stored.shape.rbegin(), stored.shape.rend()),
       std::vector(shape.rbegin(), shape.rend()));
}

TensorRule for_quantized(TensorRule rule) {
  if (rule.arrangement == Arrangement::kTranspose) rule.arrangement = Arrangement::kSame;
  return rule;
}

Tensor from_hf_layout(Tensor stored, const TensorRule& rule, const ModelConfig& sizes) {
  if (stored.format->is_quantized() && rule.arrangement == Arrangement::kTranspose) {
    return from_hf_layout(std::move(stored), for_quantized(rule), sizes);
  }
  if (stored.format->trellis_bits > 0) stored = without_padding(stored, rule.shape);
  check_hf_shape(stored, hf_shape(rule));
  if (rule.arrangement != Arrangement::kTranspose) stored.shape = rule.shape;
  stored.name = rule.name;
  return arranged_for_gguf(std::move(stored), rule, sizes);
}

Tensor to_hf_layout(Tensor tensor, const TensorRule& rule, const ModelConfig& sizes) {
  // A trellis is coded in that order to begin with.
  if (!tensor.format->is_trellis()) tensor = arranged_for_hf(std::move(tensor), rule, sizes);
  tensor.name = rule.hf_name;
  if (rule.arrangement == Arrangement::kOnlyRow ||
      rule.arrangement == Arrangement::kDealConvolution) {
    tensor.shape = hf_shape(rule);
  }
  return tensor;
}

std::vector<TensorRule> hf_parts(const TensorRule& rule) {
  if (rule.arrangement != Arrangement::kSeparateExperts) return {rule};
  std::vector<TensorRule> parts;
  for (Index expert = 0; expert < rule.shape[2]; ++expert) {
    std::string name = rule.hf_name;
    name.replace(name.find('*'), 1, std::to_string(expert));
    parts.push_back({rule.name, name, {rule.shape[0], rule.shape[1]}, true, Arrangement::kSame});
  }
  return parts;
}

std::vector<Tensor> split_as_hf(const Tensor& tensor, const TensorRule& rule) {
  return rule.arrangement == Arrangement::kSeparateExperts ? unstacked(tensor)
                                                           : std::vector{tensor};
}

Tensor join_hf_parts(std::vector<Tensor> parts, const TensorRule& rule) {
  return rule.arrangement == Arrangement::kSeparateExperts ? stacked(std::move(parts))
                                                           : parts.front();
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
