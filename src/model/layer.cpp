#include "model/layer.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/device.h"
#include "model/rotation_keys.h"

namespace bitmill {
namespace {

Buffer<float> optional_vector(const Checkpoint& checkpoint, const std::string& name) {
  const Tensor* tensor = checkpoint.find(name);
  return tensor == nullptr ? Buffer<float>() : active_device().upload(tensor->to_floats());
}

Norm load_norm(const Checkpoint& checkpoint, const ModelConfig& config, const std::string& stem) {
  return {optional_vector(checkpoint, stem + ".weight"),
          optional_vector(checkpoint, stem + ".bias"), config.norm_epsilon,
          config.norm == NormKind::kLayer};
}

void add_matrix(Projection& projection, const Checkpoint& checkpoint, const Tensor& tensor,
                const std::string& bias_name, const LoadWeights& load) {
  Hadamard rotation = input_rotation(checkpoint, tensor);
  if (!projection.matrices.empty() && rotation != projection.rotation) {
    fail("{}: {} and {} read one input, and only one of them is rotated", checkpoint.origin,
         projection.matrices[0].name, tensor.name);
  }
  projection.rotation = std::move(rotation);
  projection.matrices.push_back(
      {tensor.name, load(tensor), optional_vector(checkpoint, bias_name)});
}

// Rows a task: few enough to keep the resident part of the file small, many enough that releasing
// it, which interrupts every processor, is rare.
Index task_rows(const Tensor& tensor) {
  return round_up(ceil_div(Index{2} << 20, tensor.row_bytes()), Weights::kRowStep);
}

}  // namespace

Weights load_as_stored(const Tensor& tensor) {
  const Format& format = *tensor.format;
  if (format.is_float() && active_device().accelerator() == nullptr)
    return {format, tensor.rows(), tensor.cols(), tensor.read(0, tensor.rows())};
  Weights weights(format, tensor.rows(), tensor.cols());
  parallel_ranges(tensor.rows(), task_rows(tensor), [&](Index first, Index count) {
    weights.fill(first, count, tensor.read(first, count).get());
  });
  return weights;
}

Weights load_as_floats(const Tensor& tensor) {
  if (tensor.format->is_float() || active_device().accelerator() != nullptr)
    return load_as_stored(tensor);
  const auto values = std::make_shared<Buffer<float>>(tensor.elements());
  const MatrixView view(values->data(), tensor.rows(), tensor.cols());
  parallel_ranges(tensor.rows(), task_rows(tensor), [&](Index first, Index count) {
    tensor.read_floats(first, view.row_range(first, count));
  });
  return {float_format(Storage::kF32),
          tensor.rows(),
          tensor.cols(),
          {values, reinterpret_cast<const std::byte*>(view.data)}};
}

Layer load_layer(const Checkpoint& checkpoint, const ModelConfig& config, Index index,
                 const LoadWeights& load) {
  const auto stem = [&](const char* role) { return fmt::format("blk.{}.{}", index, role); };
  const auto norm = [&](const char* role) { return load_norm(checkpoint, config, stem(role)); };
  const auto projection = [&](const char* norm_role, std::initializer_list<const char*> roles) {
    Projection made;
    if (norm_role != nullptr) made = {norm(norm_role), {}, stem(norm_role)};
    for (const char* role : roles) {
      if (const Tensor* tensor = checkpoint.find(stem(role) + ".weight")) {
        add_matrix(made, checkpoint, *tensor, stem(role) + ".bias", load);
      }
    }
    return made;
  };
  return {.attention_in = projection("attn_norm", {"attn_qkv", "attn_q", "attn_k", "attn_v"}),
          .query_norm = norm("attn_q_norm"),
          .key_norm = norm("attn_k_norm"),
          .attention_out = projection(nullptr, {"attn_output"}),
          .feed_forward_in = projection("ffn_norm", {"ffn_gate", "ffn_up"}),
          .feed_forward_out = projection(nullptr, {"ffn_down"})};
}

const Tensor& head_tensor(const Checkpoint& checkpoint) {
  const Tensor* separate = checkpoint.find("output.weight");
  return separate != nullptr ? *separate : checkpoint.at("token_embd.weight");
}

Projection load_head(const Checkpoint& checkpoint, const ModelConfig& config,
                     const LoadWeights& load) {
  Projection head{load_norm(checkpoint, config, "output_norm"), {}, "output_norm"};
  add_matrix(head, checkpoint, head_tensor(checkpoint), "output.bias", load);
  return head;
}

}  // namespace bitmill
