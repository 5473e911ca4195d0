#include "pipeline/fitting.h"

#include <algorithm>
#include <array>

#include "containers/rearrange.h"
#include "kernels/dense.h"
#include "methods/correction.h"
#include "model/architecture.h"
#include "model/hf_order.h"
#include "pipeline/quantized_copy.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Attention or the feed-forward block.
struct Sublayer {
  Projection Layer::* in;
  Projection Layer::* out;
  Norm Layer::* out_norm;
};
constexpr std::array kSublayers{
    Sublayer{&Layer::attention_in, &Layer::attention_out, &Layer::attention_out_norm},
    Sublayer{&Layer::feed_forward_in, &Layer::feed_forward_out, &Layer::feed_forward_out_norm}};

void add_to(MatrixView rows, ConstMatrixView change) {
  for (Index row = 0; row < rows.rows; ++row) {
    dispatch<RowKernels>().combine(rows.row(row), rows[row], 1, change[row], 1);
  }
}

class Fitter {
 public:
  Fitter(const CalibratedWriter& writer, std::span<const Text> texts, const TensorWriter& file)
      : writer_(writer),
        written_(file.read_back()),
        original_(model_, forward_, texts),
        quantized_(model_, forward_, texts),
        progress_("Fitting and quantizing",
                  static_cast<double>(token_count(texts) * forward_.config().layers * 2)) {}

  void run() {
    const ModelConfig& config = forward_.config();
    for (Index i = 0; i < config.layers; ++i) {
      Layer layer = load_layer(model_, config, i, load_draft);
      for (const Sublayer& sublayer : kSublayers) {
        write_readers(layer.*sublayer.in);
        advance(original_, layer, sublayer);
        reload(layer.*sublayer.in);
        write_last(layer, sublayer);
        reload(layer.*sublayer.out);
        advance(quantized_, layer, sublayer);
        progress_.advance(static_cast<double>(original_.states().rows));
      }
    }
    write_readers(load_head(model_, config, [](const Tensor&) { return Weights(); }));
  }

 private:
  void run_sublayer(const Layer& layer, const Sublayer& sublayer, std::span<const Segment> segments,
                    MatrixView batch) {
    if (sublayer.in == &Layer::attention_in) return forward_.run_attention(layer, segments, batch);
    forward_.run_feed_forward(layer, batch);
  }

  void advance(LayerStream& stream, const Layer& layer, const Sublayer& sublayer) {
    stream.each_batch([&](std::span<const Segment> segments, MatrixView batch, Index /*first*/) {
      run_sublayer(layer, sublayer, segments, batch);
    });
  }

  void reload(Projection& projection) const {
    for (Linear& linear : projection.matrices) {
      linear.weights =
          load_as_stored(runnable(model_, written_[writer_.files.index_of(linear.name)]));
    }
  }

  // Whether an earlier run has written its matrices, or they are a head that is only to be copied.
  bool is_settled(const Projection& projection) const {
    return std::ranges::all_of(projection.matrices, [&](const Linear& linear) {
      const std::size_t index = writer_.files.index_of(linear.name);
      return writer_.files.is_written(index) ||
             (role_of(linear.name).layer < 0 && written_[index].format->is_float());
    });
  }

  Correction correction_for(const Projection& projection, Index rows) const {
    const Tensor& first = model_.at(projection.matrices[0].name);
    return {first.cols(), rows, writer_.survey.token_weights(first.name)};
  }

  // `change` is given a matrix and some of its rows, from `first` on.
  template <class Change>
  void write_changed(const Projection& projection, const Correction& correction,
                     const Change& change) const {
    const std::vector<float> importance = correction.importance();
    check_finite(model_, projection.matrices[0].name, importance);
    std::vector<Tensor> matrices;
    for (const Linear& linear : projection.matrices) {
      const Tensor& tensor = model_.at(linear.name);
      matrices.push_back(computed(tensor, tensor.shape, [&](Index first, MatrixView rows) {
        tensor.read_floats(first, rows);
        change(tensor, first, rows);
      }));
    }
    writer_.write(matrices, correction.hessian(), importance);
  }

  // Matrices that read the stream take in a map from their input towards the original's.
  void write_readers(const Projection& projection) {
    if (is_settled(projection)) return;
    Correction correction = correction_for(projection, forward_.config().width);
    quantized_.each_batch([&](std::span<const Segment>, MatrixView batch, Index first) {
      correction.note_wanted(
          forward_.prepare(projection, original_.states().row_range(first, batch.rows)));
      const ConstMatrixView input = forward_.prepare(projection, batch);
      correction.note_input(input);
      correction.add(input);
    });
    // A head that is also the embedding has to stay as it is.
    const bool may_change = projection.matrices[0].name != kEmbeddingTensor;
    Matrix map = may_change ? correction.solve() : Matrix();
    if (may_change && forward_.device().accelerator() != nullptr) {
      return write_mapped_on(*forward_.device().accelerator(), projection, correction,
                             std::move(map));
    }
    write_changed(projection, correction, [&](const Tensor&, Index /*first*/, MatrixView rows) {
      if (!may_change) return;
      Matrix change(rows.rows, rows.cols);
      dispatch<DenseKernels>().multiply(change.view(), Update::kReplace, Strided::of(rows),
                                        map.view());
      add_to(rows, change.view());
    });
  }

  void write_mapped_on(Accelerator& accelerator, const Projection& projection,
                       const Correction& correction, Matrix map) {
    map = accelerator.to_device(std::move(map));
    std::map<std::string, Matrix> changes;
    for (const Linear& linear : projection.matrices) {
      const Matrix floats = accelerator.expand(load_as_stored(model_.at(linear.name)));
      Matrix change(floats.rows(), floats.cols(), accelerator);
      accelerator.multiply_floats(change.view(), Update::kReplace, floats.view(), map.view());
      changes[linear.name] = accelerator.to_host(std::move(change));
    }
    write_changed(projection, correction, [&](const Tensor& tensor, Index first, MatrixView rows) {
      add_to(rows, changes.at(tensor.name).view().row_range(first, rows.rows));
    });
  }

  // The last matrix is first run as it is, to see how far that leaves the stream from the
  // original's.
  void write_last(const Layer& layer, const Sublayer& sublayer) {
    const Projection& last = layer.*sublayer.out;
    if (is_settled(last)) return;
    Correction correction = correction_for(last, forward_.config().width);
    forward_.set_observer([&](const Projection& projection, ConstMatrixView input) {
      if (&projection == &last) correction.note_input(input);
    });
    Matrix trial(forward_.device());
    quantized_.each_batch([&](std::span<const Segment> segments, MatrixView batch, Index first) {
      trial.reshape(batch.rows, batch.cols);
      forward_.device().copy(batch, trial.view());
      run_sublayer(layer, sublayer, segments, trial.view());
      correction.note_wanted(original_.states().row_range(first, batch.rows));
      correction.add(trial.view());
    });
    forward_.set_observer({});
    // Behind a norm, a change would not reach the stream as it is.
    const bool may_change = !(layer.*sublayer.out_norm).present();
    const Matrix change = may_change ? correction.solve() : Matrix();
    write_changed(last, correction, [&](const Tensor&, Index first, MatrixView rows) {
      if (may_change) add_to(rows, change.view().row_range(first, rows.rows));
    });
  }

  const CalibratedWriter& writer_;
  const Checkpoint& model_ = writer_.model;
  std::vector<Tensor> written_;
  Forward forward_{model_};
  LayerStream original_;
  LayerStream quantized_;
  Progress progress_;
};

}  // namespace

void write_fitted(const CalibratedWriter& writer, std::span<const Text> texts,
                  const TensorWriter& file) {
  Fitter(writer, texts, file).run();
}

}  // namespace bitmill
