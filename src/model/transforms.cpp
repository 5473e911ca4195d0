#include "model/transforms.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "containers/rearrange.h"
#include "kernels/device.h"
#include "model/layer.h"
#include "model/model_keys.h"
#include "model/rotation_keys.h"

namespace bitmill {
namespace {

using Edit = LocalTransform::Edit;

constexpr std::string_view kTransformsKey = "bitmill.transforms";
constexpr Index kPaddedMultiple = 256;
// Larger blocks gain nothing more, and cost a runtime that multiplies by the whole matrix.
constexpr Index kLargestBlock = 1024;

std::string stem_in(Index layer, std::string_view role) {
  return fmt::format("blk.{}.{}", layer, role);
}

// Those of the layer's matrices that it has, by name.
std::vector<std::string> matrices_in(const Checkpoint& model, Index layer,
                                     std::initializer_list<std::string_view> roles) {
  std::vector<std::string> names;
  for (const std::string_view role : roles) {
    std::string name = stem_in(layer, role) + ".weight";
    if (model.find(name) != nullptr) names.push_back(std::move(name));
  }
  return names;
}

std::vector<std::string> attention_readers(const Checkpoint& model, Index layer) {
  return matrices_in(model, layer, {"attn_qkv", "attn_q", "attn_k", "attn_v"});
}

std::vector<std::string> feed_forward_readers(const Checkpoint& model, Index layer) {
  return matrices_in(model, layer, {"ffn_gate", "ffn_up"});
}

bool is_among(const Checkpoint& model, std::initializer_list<std::string_view> architectures) {
  return std::ranges::contains(architectures, architecture_of(model).name);
}

std::vector<Index> counting(Index count) {
  std::vector<Index> places(count);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

// Only the generator's own output is the same in every library.
std::vector<float> random_signs(Index count) {
  std::mt19937 random(count);
  std::vector<float> signs(count);
  for (float& sign : signs) sign = random() % 2 == 0 ? 1 : -1;
  return signs;
}

Index largest_block(Index size) { return std::gcd(size, kLargestBlock); }

void apply_edit(Checkpoint& model, const Edit& edit) {
  for (Tensor& tensor : model.tensors) {
    if (stem_of(tensor.name) != edit.stem) continue;
    if (tensor.shape.size() > 1) {
      tensor = rebased(tensor, edit.rows, edit.cols);
    } else {
      tensor = rebased(tensor, {}, edit.rows);
    }
  }
}

void record(Checkpoint& model, std::string_view name) {
  std::vector<std::string> names = transforms_of(model.metadata);
  names.emplace_back(name);
  model.metadata.set(kTransformsKey, std::move(names));
}

Basis padding(Index size, Index new_size, float factor = 1) {
  Basis basis{counting(size), std::vector(new_size, factor)};
  basis.sources.resize(new_size, Basis::kZero);
  return basis;
}

ModelConfig padded_sizes(const Checkpoint& model) {
  ModelConfig sizes = read_config(model);
  // In others, llama.cpp ties the width to the heads, the embedding's factor or the norm's mean.
  if (is_among(model, {"llama", "qwen3"})) sizes.width = round_up(sizes.width, kPaddedMultiple);
  if (is_among(model, {"llama", "qwen2", "qwen3", "gpt2"})) {
    sizes.ffn_width = round_up(sizes.ffn_width, kPaddedMultiple);
  }
  return sizes;
}

}  // namespace

std::vector<std::string> transforms_of(const Metadata& metadata) {
  const auto* names = metadata.array<std::string>(kTransformsKey);
  return names == nullptr ? std::vector<std::string>() : *names;
}

std::vector<ScalableInput> scalable_inputs(const Checkpoint& model) {
  const ModelConfig config = read_config(model);
  std::vector<ScalableInput> inputs;
  // In these, more than a matrix reads what a norm or the values' rows give.
  if (config.gates_attention || !config.recurrent_layers.empty() || config.normalizes_values)
    return inputs;
  const auto add = [&](std::string maker, std::vector<std::string> readers,
                       std::vector<Index> channels) {
    if (model.find(maker + ".weight") == nullptr || readers.empty()) return;
    inputs.push_back({std::move(maker), std::move(readers), std::move(channels)});
  };
  for (Index layer = 0; layer < config.layers; ++layer) {
    const std::vector<std::string> attention = attention_readers(model, layer);
    const std::vector<std::string> feed_forward = feed_forward_readers(model, layer);
    add(stem_in(layer, "attn_norm"), attention, counting(config.width));
    if (config.experts == 0) add(stem_in(layer, "ffn_norm"), feed_forward, counting(config.width));
    // Behind a gate, the layer is linear in what `ffn_up` gives.
    if (feed_forward.size() == 2) {
      add(stem_in(layer, "ffn_up"), matrices_in(model, layer, {"ffn_down"}),
          counting(config.ffn_width));
    }
    // The values are the last rows of their matrix, fused or not.
    const Index first_value =
        model.at(attention.back()).rows() - config.kv_heads * config.head_size;
    std::vector<Index> values;
    for (Index col = 0; col < config.heads * config.head_size; ++col) {
      const Index key_head = col / config.head_size / (config.heads / config.kv_heads);
      values.push_back(first_value + key_head * config.head_size + col % config.head_size);
    }
    add(stem_of(attention.back()), matrices_in(model, layer, {"attn_output"}), std::move(values));
  }
  if (model.find(kHeadTensor) != nullptr) {
    add("output_norm", {std::string(kHeadTensor)}, counting(config.width));
  }
  return inputs;
}

LocalTransform scale_input(const ScalableInput& input, std::span<const float> scales) {
  Basis made;
  Basis read;
  for (const float scale : scales) made.factors.push_back(1 / scale);
  for (const Index channel : input.channels) read.factors.push_back(scales[channel]);
  LocalTransform transform{{{input.maker, made}}, input.readers};
  for (const std::string& name : input.readers)
    transform.edits.push_back({stem_of(name), {}, read});
  return transform;
}

LocalTransform reorder_neurons(const Checkpoint& model, Index layer, std::vector<Index> order) {
  const Basis basis{std::move(order)};
  LocalTransform transform{{{stem_in(layer, "ffn_down"), {}, basis}},
                           matrices_in(model, layer, {"ffn_down"})};
  for (const std::string& name : feed_forward_readers(model, layer)) {
    if (model.at(name).rows() != std::ssize(basis.sources)) return {};
    transform.edits.push_back({stem_of(name), basis});
  }
  return transform;
}

LocalTransform rotate_values(const Checkpoint& model, Index layer) {
  const std::vector<std::string> pair = matrices_in(model, layer, {"attn_v", "attn_output"});
  if (pair.size() != 2 || !can_rotate_stream(model)) return {};
  const Index head_size = read_config(model).head_size;
  const std::vector<float> signs = random_signs(head_size);
  const auto each_head = [&](Index size) {
    Basis basis{.block = largest_block(head_size)};
    for (Index i = 0; i < size; ++i) basis.factors.push_back(signs[i % head_size]);
    return basis;
  };
  return {{{stem_of(pair[0]), each_head(model.at(pair[0]).rows())},
           {stem_of(pair[1]), {}, each_head(model.at(pair[1]).cols())}},
          pair};
}

Checkpoint transformed(Checkpoint model, std::span<const LocalTransform> transforms,
                       std::string_view name) {
  for (const LocalTransform& transform : transforms) {
    for (const Edit& edit : transform.edits) apply_edit(model, edit);
  }
  if (!transforms.empty()) record(model, name);
  return model;
}

bool can_pad(const Checkpoint& model) {
  const ModelConfig old = read_config(model);
  const ModelConfig sizes = padded_sizes(model);
  return sizes.width != old.width || sizes.ffn_width != old.ffn_width;
}

Checkpoint padded(Checkpoint model) {
  const ModelConfig old = read_config(model);
  ModelConfig sizes = padded_sizes(model);
  // Zeros lower a norm's mean square by this share. Its epsilon and weights make up for that.
  const float share = static_cast<float>(old.width) / static_cast<float>(sizes.width);
  sizes.norm_epsilon *= share;
  const Basis stream = padding(old.width, sizes.width);
  const Basis norm = padding(old.width, sizes.width, std::sqrt(share));
  const Basis neurons = padding(old.ffn_width, sizes.ffn_width);
  for (Index layer = 0; layer < old.layers; ++layer) {
    apply_edit(model, {stem_in(layer, "attn_norm"), norm});
    apply_edit(model, {stem_in(layer, "ffn_norm"), norm});
    // The norms of heads have the same epsilon, so what they read must shrink with it.
    const bool normed = model.find(stem_in(layer, "attn_q_norm.weight")) != nullptr;
    for (const std::string& name : attention_readers(model, layer)) {
      const Index rows = model.at(name).rows();
      Basis heads{.factors = std::vector(rows, normed ? std::sqrt(share) : 1)};
      if (const std::string role = role_of(name).role; role == "attn_v" || role == "attn_qkv") {
        std::fill_n(heads.factors.rbegin(), old.kv_heads * old.head_size, 1.0F);
      }
      apply_edit(model, {stem_of(name), heads, stream});
    }
    for (const std::string& name : feed_forward_readers(model, layer)) {
      apply_edit(model, {stem_of(name), neurons, stream});
    }
    apply_edit(model, {stem_in(layer, "attn_output"), stream});
    apply_edit(model, {stem_in(layer, "ffn_down"), stream, neurons});
  }
  apply_edit(model, {"output_norm", norm});
  for (const char* table : {"token_embd", "output"}) apply_edit(model, {table, {}, stream});
  write_size_keys(architecture_of(model), sizes, model.metadata);
  record(model, "padding");
  return model;
}

bool can_rotate_stream(const Checkpoint& model) {
  return is_among(model, {"llama", "qwen2", "qwen3"}) && runs_without_experts(model) &&
         !rotates_at_run_time(model);
}

Checkpoint with_rotated_stream(Checkpoint model, const Matrix* further) {
  const ModelConfig config = read_config(model);
  Basis stream{{}, random_signs(config.width), largest_block(config.width)};
  if (further != nullptr) {
    const auto both = std::make_shared<Matrix>(config.width, config.width);
    const Tensor turn =
        computed(model.tensors[0], {config.width, config.width}, [&](Index first, MatrixView rows) {
          cpu_device().copy(further->view().row_range(first, rows.rows), rows);
        });
    rebased(turn, {.block = std::exchange(stream.block, 1)}, {}).read_floats(0, both->view());
    stream.shares = both;
  }
  const auto fold_norm = [&](const std::string& stem, std::span<const std::string> readers) {
    Tensor& norm = *std::ranges::find(model.tensors, stem + ".weight", &Tensor::name);
    Basis read = stream;
    std::ranges::transform(read.factors, norm.to_floats(), read.factors.begin(), std::multiplies());
    norm = float_tensor(norm.name, norm.shape, std::vector(config.width, 1.0F));
    for (const std::string& name : readers) apply_edit(model, {stem_of(name), {}, read});
  };
  if (model.find(kHeadTensor) == nullptr) {
    model.tensors.push_back(Tensor(model.at(kEmbeddingTensor)));
    model.tensors.back().name = kHeadTensor;
  }
  apply_edit(model, {"token_embd", {}, stream});
  for (Index layer = 0; layer < config.layers; ++layer) {
    fold_norm(stem_in(layer, "attn_norm"), attention_readers(model, layer));
    fold_norm(stem_in(layer, "ffn_norm"), feed_forward_readers(model, layer));
    for (const char* role : {"attn_output", "ffn_down"})
      apply_edit(model, {stem_in(layer, role), stream});
  }
  fold_norm("output_norm", std::array{std::string(kHeadTensor)});
  record(model, "stream rotation");
  return model;
}

Checkpoint with_rotated_inputs(Checkpoint model) {
  check_may_rotate(model);
  std::vector<std::string> matrices{head_tensor(model).name};
  for (Index layer = 0, layers = read_config(model).layers; layer < layers; ++layer) {
    std::ranges::move(matrices_in(model, layer,
                                  {"attn_qkv", "attn_q", "attn_k", "attn_v", "attn_output",
                                   "ffn_gate", "ffn_up", "ffn_down"}),
                      std::back_inserter(matrices));
  }
  // A file has one size of block, so a length of row that would keep it small is left out.
  constexpr Index kAmpleBlock = 256;
  const Index least = std::min(kAmpleBlock, largest_block(head_tensor(model).cols()));
  std::erase_if(matrices,
                [&](const std::string& name) { return model.at(name).cols() % least != 0; });
  Index block = kLargestBlock;
  std::set<Index> widths;
  for (const std::string& name : matrices) {
    block = std::gcd(block, *widths.insert(model.at(name).cols()).first);
  }
  for (const std::string& name : matrices) {
    apply_edit(model, {stem_of(name), {}, {{}, random_signs(model.at(name).cols()), block}});
  }
  std::vector<Hadamard> rotations;
  rotations.reserve(widths.size());
  for (const Index width : widths) rotations.push_back({block, random_signs(width)});
  write_rotation_keys(rotations, std::move(matrices), model.metadata);
  record(model, kRunTimeRotation);
  return model;
}

}  // namespace bitmill
