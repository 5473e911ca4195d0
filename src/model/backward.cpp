#include "model/backward.h"

#include <deque>
#include <map>

#include "base/error.h"
#include "base/parallel.h"
#include "base/spill.h"
#include "kernels/accelerator.h"
#include "kernels/gradients.h"
#include "kernels/host_scope.h"
#include "model/projecting.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Weights are decoded for each batch on the way back, so batches are longer than going forward.
constexpr Index kTokensBack = 2 * kBatchTokens;
constexpr Index kLogitsAtOnce = Index{1} << 24;

// The share of the time that the way forward takes.
constexpr double kForwardShare = 0.25;

std::vector<float> column_dots(ConstMatrixView a, ConstMatrixView b) {
  std::vector<float> sums(a.cols);
  parallel_ranges(a.cols, 256, [&](Index first, Index count) {
    for (Index token = 0; token < a.rows; ++token) {
      dispatch<RowKernels>().add_products(std::span(sums).subspan(first, count), a[token] + first,
                                          b[token] + first);
    }
  });
  return sums;
}

class Backward {
 public:
  Backward(const Checkpoint& model, Forward& forward, const Objective& objective)
      : model_(model), forward_(forward), objective_(objective) {}

  // Each of these two adds to `gradients`, which are those of the stream.
  void run_head(const Projection& head, ConstMatrixView states, MatrixView gradients) {
    const Index step = std::clamp<Index>(kLogitsAtOnce / config_.vocabulary, 48, kTokensBack);
    Matrix logits(forward_.device());
    for (Index first = 0; first < states.rows; first += step) {
      const ConstMatrixView batch = states.row_range(first, std::min(step, states.rows - first));
      logits.reshape(batch.rows, config_.vocabulary);
      forward_.run_head(head, batch, logits.view());
      seed(first, logits.view());
      return_to_stream(head, batch, {}, logits.view(), gradients.row_range(first, batch.rows));
    }
    finish_layer();
  }

  void run_layer(const Layer& layer, std::span<const Text> texts, ConstMatrixView before,
                 ConstMatrixView after, MatrixView gradients) {
    std::deque<KvCache> caches;
    std::vector<Segment> segments;
    for (Index first = 0, rows = 0, text = 0; text < std::ssize(texts); ++text) {
      const Index length = std::ssize(texts[text]);
      if (caches.size() == segments.size()) {
        caches.emplace_back(config_.kv_heads, config_.head_size, length);
      }
      caches[segments.size()].reserve(length);
      segments.push_back({&caches[segments.size()], 0, length, length});
      rows += length;
      if (text + 1 < std::ssize(texts) && rows + std::ssize(texts[text + 1]) <= kTokensBack)
        continue;
      run_batch(layer, segments, before.row_range(first, rows), after.row_range(first, rows),
                gradients.row_range(first, rows));
      segments.clear();
      first += std::exchange(rows, 0);
    }
    finish_layer();
  }

 private:
  // From logits to the gradients of the head's products.
  void seed(Index first_token, MatrixView logits) {
    if (config_.logit_cap > 0) {
      raw_.reshape(logits.rows, logits.cols);
      forward_.device().copy(logits, raw_.view());
    }
    objective_.seed(first_token, logits);
    if (config_.logit_cap == 0 && config_.logit_divisor == 1) return;
    parallel_for(logits.rows, [&](Index token) {
      for (Index i = 0; i < logits.cols; ++i) {
        const float saturation = config_.logit_cap > 0 ? raw_[token][i] / config_.logit_cap : 0;
        logits[token][i] *= (1 - saturation * saturation) / config_.logit_divisor;
      }
    });
  }

  void finish_layer() {
    stored_.clear();
    expanded_.clear();
    objective_.finish_layer();
  }

  void run_batch(const Layer& layer, std::span<const Segment> segments, ConstMatrixView before,
                 ConstMatrixView after, MatrixView gradients) {
    middle_.reshape(before.rows, before.cols);
    forward_.device().copy(before, middle_.view());
    forward_.run_attention(layer, segments, middle_.view());
    note_addition(layer.attention_out_norm, before, middle_.view(), attention_added_);
    run_feed_forward(layer, after, gradients);

    const Attention& attention = forward_.attention();
    const ConstMatrixView slopes =
        back_to_product(layer.attention_out_norm, attention_added_.view(), gradients);
    multiply_back(layer.attention_out, slopes, inner_);
    report_addition(layer.attention_out, attention.out, attention_added_.view(), slopes);
    // The forward pass keeps the queries, keys and values side by side.
    const ConstMatrixView heads =
        attention.queries.col_range(0, attention.queries.cols + 2 * attention.keys.cols);
    raw_gradients_.reshape(heads.rows, heads.cols);
    kernels_.attend(attention, inner_.view(), raw_gradients_.view());
    return_to_stream(layer.attention_in, before, heads, raw_gradients_.view(), gradients);
  }

  void run_feed_forward(const Layer& layer, ConstMatrixView after, MatrixView gradients) {
    const Norm& out_norm = layer.feed_forward_out_norm;
    if (!forward_.adds_plainly(out_norm)) {
      // The stream does not tell what the last matrix gave.
      added_.reshape(after.rows, after.cols);
      forward_.device().copy(middle_.view(), added_.view());
      forward_.run_feed_forward(layer, added_.view());
    }
    note_addition(out_norm, middle_.view(), after, added_);
    raw_.reshape(after.rows, layer.feed_forward_in.outputs());
    raw_gradients_.reshape(after.rows, raw_.cols());
    forward_.project(layer.feed_forward_in, middle_.view(), raw_.view());
    const ConstMatrixView slopes = back_to_product(out_norm, added_.view(), gradients);
    multiply_back(layer.feed_forward_out, slopes, inner_);
    kernels_.activate(activation_of(config_.feed_forward), raw_.view(), inner_.view(),
                      raw_gradients_.view());
    report_addition(layer.feed_forward_out, inner_.view(), added_.view(), slopes);
    return_to_stream(layer.feed_forward_in, middle_.view(), raw_.view(), raw_gradients_.view(),
                     gradients);
  }

  // From the gradients of a projection's outputs to those of its input, before the rotation.
  void multiply_back(const Projection& projection, ConstMatrixView gradients, Matrix& result) {
    result.reshape(gradients.rows, projection.matrices[0].weights.cols());
    helper_ == nullptr ? multiply_on_host(projection, gradients, result)
                       : multiply_on_helper(projection, gradients, result);
    if (!projection.rotation.present()) return;
    parallel_for(result.rows(), [&](Index token) { projection.rotation.undo(result[token]); });
  }

  void multiply_on_helper(const Projection& projection, ConstMatrixView gradients, Matrix& result) {
    gradients = helper_->place(gradients, placed_gradients_);
    placed_result_.reshape(result.rows(), result.cols());
    Index first = 0;
    for (const Linear& linear : projection.matrices) {
      Matrix& floats = expanded_[&linear];
      if (floats.rows() == 0) floats = helper_->expand(linear.weights);
      helper_->multiply_floats(placed_result_.view(), first == 0 ? Update::kReplace : Update::kAdd,
                               gradients.col_range(first, floats.rows()), floats.view());
      first += floats.rows();
    }
    helper_->copy(placed_result_.view(), result.view());
  }

  void multiply_on_host(const Projection& projection, ConstMatrixView gradients, Matrix& result) {
    Index first = 0;
    for (const Linear& linear : projection.matrices) {
      const Tensor& tensor = model_.at(linear.name);
      const Index step = rows_held(tensor);
      for (Index row = 0; row < tensor.rows(); row += step) {
        const Index count = std::min(step, tensor.rows() - row);
        std::shared_ptr<const std::byte> page;
        std::shared_ptr<const std::byte>& bytes = count == tensor.rows() ? stored_[&tensor] : page;
        if (!bytes) bytes = tensor.read(row, count);
        kernels_.multiply(gradients.col_range(first, count),
                          {tensor.format, bytes.get(), tensor.cols()},
                          first == 0 ? Update::kReplace : Update::kAdd, result.view());
        first += count;
      }
    }
  }

  // What the last matrix gave, in the half of a layer that has just been run.
  void note_addition(const Norm& out_norm, ConstMatrixView before, ConstMatrixView after,
                     Matrix& product) {
    product.reshape(after.rows, after.cols);
    if (!forward_.adds_plainly(out_norm))
      return forward_.device().copy(forward_.branch(), product.view());
    parallel_for(after.rows, [&](Index token) {
      dispatch<RowKernels>().combine(product.view().row(token), after[token], 1, before[token], -1);
    });
  }

  // From the gradients of the stream to those of that product.
  ConstMatrixView back_to_product(const Norm& out_norm, ConstMatrixView product,
                                  ConstMatrixView gradients) {
    if (forward_.adds_plainly(out_norm)) return gradients;
    wide_.reshape(gradients.rows, gradients.cols);
    parallel_for(gradients.rows, [&](Index token) {
      const float* unscaled = gradients[token];
      if (out_norm.present()) {
        std::ranges::fill(wide_.view().row(token), 0.0F);
        kernels_.normalize(out_norm, product[token], gradients[token], wide_[token]);
        unscaled = wide_[token];
      }
      dispatch<RowKernels>().scale(wide_.view().row(token), unscaled, config_.residual_scale);
    });
    return wide_.view();
  }

  // For a projection whose output goes to the stream.
  void report_addition(const Projection& projection, ConstMatrixView input, ConstMatrixView product,
                       ConstMatrixView gradients) {
    objective_.visit({projection,
                      forward_.prepare(projection, input),
                      gradients,
                      column_dots(product, gradients),
                      {}});
  }

  // For a projection that reads the stream through a norm.
  void return_to_stream(const Projection& projection, ConstMatrixView states,
                        ConstMatrixView outputs, ConstMatrixView output_gradients,
                        MatrixView gradients) {
    multiply_back(projection, output_gradients, normalized_gradients_);
    wide_.reshape(states.rows, states.cols);
    forward_.device().normalize(projection.norm, states, wide_.view());
    objective_.visit({projection, forward_.prepare(projection, states), output_gradients,
                      column_dots(outputs, output_gradients),
                      column_dots(wide_.view(), normalized_gradients_.view())});
    parallel_for(states.rows, [&](Index token) {
      kernels_.normalize(projection.norm, states[token], normalized_gradients_[token],
                         gradients[token]);
    });
  }

  const Checkpoint& model_;
  Forward& forward_;
  const Objective& objective_;
  const ModelConfig& config_ = forward_.config();
  const GradientKernels& kernels_ = dispatch<GradientKernels>();
  Device& device_ = forward_.device();
  Accelerator* helper_ = product_accelerator();
  // The present layer's matrices, for the processor or for the helper.
  std::map<const Tensor*, std::shared_ptr<const std::byte>> stored_;
  std::map<const Linear*, Matrix> expanded_;
  Matrix placed_gradients_{device_.product_device()};
  Matrix placed_result_{device_.product_device()};
  Matrix middle_{device_};  // The stream between the halves of a layer.
  Matrix attention_added_;
  Matrix added_;
  Matrix wide_;
  Matrix normalized_gradients_{device_};
  Matrix inner_{device_};
  Matrix raw_{device_};
  Matrix raw_gradients_{device_};
};

}  // namespace

bool can_backpropagate(const Checkpoint& model) {
  if (!runs_without_experts(model)) return false;
  ModelConfig config;
  try {
    config = read_config(model);
  } catch (const Error&) {
    return false;  // It may still be rounded. Whatever needs to run it reports the fault.
  }
  // A batch is taken back through one rotation, which a long text would not share with the others.
  return config.recurrent_layers.empty() && !config.gates_attention && !config.normalizes_values &&
         (config.short_context == 0 || config.short_context >= kTokensBack) &&
         std::ranges::all_of(model.tensors, [&](const Tensor& tensor) {
           return role_of(tensor.name).layer < config.layers;
         });
}

Matrix backpropagate(const Checkpoint& model, const LoadWeights& load, std::span<const Text> texts,
                     const Objective& objective, const std::filesystem::path& scratch,
                     Progress& progress) {
  const HostScope scope;
  Forward forward(model);
  const ModelConfig& config = forward.config();
  const Index tokens = token_count(texts);
  const double layer_work = static_cast<double>(tokens) / static_cast<double>(config.layers);

  Spill spill(scratch);
  std::vector<Index> places;
  LayerStream stream(model, forward, texts);
  for (Index i = 0; i < config.layers; ++i) {
    places.push_back(spill.put(stream.matrix()));
    stream.run(load_layer(model, config, i, load));
    progress.advance(kForwardShare * layer_work);
  }

  Backward backward(model, forward, objective);
  Matrix after = stream.take_states();
  Matrix before(tokens, config.width);
  Matrix gradients(tokens, config.width, forward.device().product_device().transfer_memory());
  backward.run_head(load_head(model, config, load), after.view(), gradients.view());
  for (Index i = config.layers - 1; i >= 0; --i) {
    spill.get(places[i], before);
    backward.run_layer(load_layer(model, config, i, load), texts, before.view(), after.view(),
                       gradients.view());
    std::swap(before, after);
    progress.advance((1 - kForwardShare) * layer_work);
  }
  for (Index token = 0; token < tokens; ++token) {
    dispatch<RowKernels>().scale(gradients.view().row(token), gradients[token],
                                 config.embedding_scale);
  }
  return gradients;
}

}  // namespace bitmill
