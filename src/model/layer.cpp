#include "model/layer.h"

#include <fmt/core.h>

#include <cmath>

#include "base/error.h"
#include "base/memory_cap.h"
#include "base/parallel.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"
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

Weights load_within_cap(const Tensor& tensor, const LoadWeights& load) {
  const Index rows = rows_held(tensor);
  if (rows == tensor.rows() || product_accelerator() != nullptr) return load(tensor);
  const auto load_page = [=](Index first, Index count) {
    return load(row_range(tensor, first, count));
  };
  return {*tensor.format, tensor.rows(), tensor.cols(), Weights::Paging{rows, load_page}};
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
      {tensor.name, load_within_cap(tensor, load), optional_vector(checkpoint, bias_name)});
}

// Rows a task: few enough to keep the resident part of the file small, many enough that releasing
// it, which interrupts every processor, is rare.
Index task_rows(const Tensor& tensor) {
  return round_up(ceil_div(Index{2} << 20, tensor.row_bytes()), Weights::kRowStep);
}

Weights load_rows(const Tensor& tensor) {
  const Format& format = *tensor.format;
  if (format.is_float() && product_accelerator() == nullptr)
    return {format, tensor.rows(), tensor.cols(), tensor.read(0, tensor.rows())};
  Weights weights(format, tensor.rows(), tensor.cols());
  parallel_ranges(tensor.rows(), task_rows(tensor), [&](Index first, Index count) {
    weights.fill(first, count, tensor.read(first, count).get());
  });
  return weights;
}

class LayerLoader {
 public:
  LayerLoader(const Checkpoint& checkpoint, const ModelConfig& config, Index index,
              const LoadWeights& load)
      : checkpoint_(checkpoint), config_(config), index_(index), load_(load) {}

  Layer layer() const {
    // A layer with no other norm before its feed-forward block may give that one this name.
    const bool norms_outputs = find("ffn_norm.weight") != nullptr;
    const char* feed_forward_norm = norms_outputs ? "ffn_norm" : "post_attention_norm";
    Layer made{.attention_in = projection(
                   "attn_norm", {"attn_qkv_gate", "attn_qkv", "attn_q", "attn_k", "attn_v",
                                 "attn_gate", "ssm_beta_alpha", "ssm_beta", "ssm_alpha"}),
               .query_norm = norm("attn_q_norm"),
               .key_norm = norm("attn_k_norm"),
               .attention_out = projection(nullptr, {"attn_output", "ssm_out"}),
               .feed_forward_in = projection(
                   feed_forward_norm, {"ffn_gate", "ffn_up", "ffn_gate_shexp", "ffn_up_shexp"}),
               .feed_forward_out = projection(nullptr, {"ffn_down", "ffn_down_shexp"}),
               .index = index_,
               .attention_out_norm = norms_outputs ? norm("post_attention_norm") : Norm(),
               .feed_forward_out_norm = norm("post_ffw_norm")};
    const LayerConfig own = config_.layer(index_);
    if (config_.normalizes_values) made.value_norm = norm_of(std::vector(own.head_size, 1.0F));
    if (own.is_recurrent) made.delta_rule = delta_rule();
    if (config_.experts > 0) made.experts = experts(feed_forward_norm);
    if (config_.layer_input_width > 0) made.input = layer_input();
    for (const float scale : values("layer_output_scale.weight")) made.stream_scale = scale;
    return made;
  }

 private:
  std::string name(std::string_view role) const { return fmt::format("blk.{}.{}", index_, role); }
  const Tensor* find(std::string_view ending) const { return checkpoint_.find(name(ending)); }
  // Empty if there is no such tensor.
  std::vector<float> values(std::string_view ending) const {
    const Tensor* tensor = find(ending);
    return tensor == nullptr ? std::vector<float>() : tensor->to_floats();
  }
  Norm norm(std::string_view role) const { return load_norm(checkpoint_, config_, name(role)); }
  Norm norm_of(const std::vector<float>& weights) const {
    return {active_device().upload(weights), {}, config_.norm_epsilon};
  }

  // Of those of the roles that the layer has.
  Projection projection(const char* norm_role, std::initializer_list<const char*> roles) const {
    Projection made;
    if (norm_role != nullptr) made = {norm(norm_role), {}, name(norm_role)};
    for (const std::string role : roles) {
      if (const Tensor* tensor = find(role + ".weight")) {
        add_matrix(made, checkpoint_, *tensor, name(role) + ".bias", load_);
      }
    }
    return made;
  }

  DeltaRule delta_rule() const {
    const Tensor taps = transposed(checkpoint_.at(name("ssm_conv1d.weight")));
    DeltaRule rule{.key_heads = config_.delta_key_heads,
                   .value_heads = config_.delta_value_heads,
                   .head_size = config_.delta_head_size,
                   .taps = Matrix(taps.rows(), taps.cols()),
                   .decay_rates = values("ssm_a"),
                   .step_biases = values("ssm_dt.bias"),
                   .norm = norm("ssm_norm")};
    taps.read_floats(0, rule.taps.view());
    return rule;
  }

  Experts experts(const char* usual_norm) const {
    Experts made{
        .norm = norm(find("pre_ffw_norm_2.weight") != nullptr ? "pre_ffw_norm_2" : usual_norm),
        .router = {norm(usual_norm), {}},
        .each = std::vector<Expert>(config_.experts),
        .scales = values("ffn_down_exps.scale"),
        .out_norm = norm("post_ffw_norm_2"),
        .shared_gate = values("ffn_gate_inp_shexp.weight"),
        .shared_out_norm = norm("post_ffw_norm_1")};
    if (std::vector<float> scales = values("ffn_gate_inp.scale"); !scales.empty()) {
      for (float& scale : scales) scale /= std::sqrt(static_cast<float>(config_.width));
      made.router.norm = norm_of(scales);
    }
    // No file has the router quantized.
    add_matrix(made.router, checkpoint_, checkpoint_.at(name("ffn_gate_inp.weight")), "",
               load_as_stored);
    for (const std::string role :
         {"ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"}) {
      const Tensor* stack = find(role + ".weight");
      if (stack == nullptr) continue;
      if (input_rotation(checkpoint_, *stack).present()) {
        fail("{}: experts that need a rotation at run time cannot be run", checkpoint_.origin);
      }
      const std::vector<Tensor> matrices = unstacked(*stack);
      parallel_for(config_.experts, [&](Index i) {
        Projection& projection = role == "ffn_down_exps" ? made.each[i].out : made.each[i].in;
        projection.matrices.push_back({stack->name, load_(matrices[i]), {}});
      });
    }
    return made;
  }

  LayerInput layer_input() const {
    const Index width = config_.layer_input_width;
    const Tensor& all_layers = checkpoint_.at("per_layer_model_proj.weight");
    LayerInput made{.from_embedding = load_as_stored(row_range(all_layers, index_ * width, width)),
                    .norm = load_norm(checkpoint_, config_, "per_layer_proj_norm"),
                    .gate = projection(nullptr, {"inp_gate"}),
                    .out = projection(nullptr, {"proj"}),
                    .out_norm = norm("post_norm")};
    // The product is to be divided by the root of the stream's width, which only this notices.
    made.norm.epsilon *= static_cast<float>(config_.width);
    return made;
  }

  const Checkpoint& checkpoint_;
  const ModelConfig& config_;
  Index index_;
  const LoadWeights& load_;
};

}  // namespace

Weights load_as_stored(const Tensor& tensor) {
  Tensor carried = tensor;
  if (const Format* carrier = carrier_of(*tensor.format, tensor.cols());
      carrier == nullptr || (carrier->is_float() && carrier->is_quantized()) ||
      (tensor.column_order && product_accelerator() != nullptr)) {
    carried = in_floats(tensor, float_format(Storage::kF16));
  } else {
    carried = regridded(tensor, *carrier);
  }
  Weights weights = load_rows(carried);
  weights.input_steps = {tensor.inputs, carried.column_order};
  return weights;
}

Weights load_as_floats(const Tensor& tensor) {
  if (tensor.format->is_float()) return load_rows(tensor);
  if (product_accelerator() != nullptr) {
    Weights weights = load_as_stored(tensor);
    weights.input_steps = {};
    return weights;
  }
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

Index rows_held(const TensorInfo& tensor) {
  // Sums on the way back are taken over this many rows at a time, so pages do not change them.
  constexpr Index kPageStep = 512;
  return MemoryCap::rows_at_once(tensor.rows(), tensor.cols() * Index{sizeof(float)}, kPageStep);
}

Layer load_layer(const Checkpoint& checkpoint, const ModelConfig& config, Index index,
                 const LoadWeights& load) {
  return LayerLoader(checkpoint, config, index, load).layer();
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
