#include "model/layer_stream.h"

#include "model/embedding.h"

namespace bitmill {

Index token_count(std::span<const Text> texts) {
  Index count = 0;
  for (const Text& text : texts) count += std::ssize(text);
  return count;
}

LayerStream::LayerStream(const Checkpoint& checkpoint, Forward& forward,
                         std::span<const Text> texts)
    : forward_(forward), texts_(texts.begin(), texts.end()) {
  std::vector<Index> lengths;
  for (const Text& text : texts) lengths.push_back(std::ssize(text));
  batches_ = make_batches(lengths);
  states_.reshape(token_count(texts), forward.config().width);
  const Embedding embedding(checkpoint, forward.config());
  Index row = 0;
  for (const Text& text : texts) {
    embedding.look_up(text, 0, states_.view().row_range(row, std::ssize(text)));
    row += std::ssize(text);
  }
}

void LayerStream::run(const Layer& layer) {
  each_batch([&](std::span<const Segment> segments, MatrixView batch,
                 Index /*first*/) { forward_.run_layer(layer, segments, batch); },
             layer.index);
}

void LayerStream::run(const Layer& layer, Progress& progress) {
  each_batch(
      [&](std::span<const Segment> segments, MatrixView batch, Index /*first*/) {
        forward_.run_layer(layer, segments, batch);
        progress.advance(static_cast<double>(batch.rows));
      },
      layer.index);
}

void LayerStream::each_batch(const Step& step, Index layer) {
  const ModelConfig& config = forward_.config();
  const LayerConfig own = config.layer(layer);
  const bool is_shared =
      config.sharing_layers > 0 && layer >= config.layers - config.sharing_layers - 2;
  // Unless they are shared, the first is that of the batch's first text, which may have begun in
  // an earlier batch.
  std::deque<KvCache> passing;
  std::deque<KvCache>& caches = is_shared ? shared_caches_[own.cache_layer] : passing;
  Index row = 0;
  for (const std::vector<Excerpt>& batch : batches_) {
    std::vector<Segment> segments;
    Index rows = 0;
    for (const Excerpt& excerpt : batch) {
      const Text& text = texts_[excerpt.run];
      const std::size_t place = is_shared ? excerpt.run : segments.size();
      while (caches.size() <= place) caches.emplace_back(own.kv_heads, own.head_size, 0);
      caches[place].reserve(std::ssize(text));
      segments.push_back(
          {&caches[place], excerpt.first, excerpt.count, std::ssize(text), &text[excerpt.first]});
      rows += excerpt.count;
    }
    step(segments, states_.view().row_range(row, rows), row);
    if (!is_shared && segments.size() > 1) std::swap(caches.front(), caches[segments.size() - 1]);
    row += rows;
  }
}

}  // namespace bitmill
