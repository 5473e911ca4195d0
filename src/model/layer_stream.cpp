#include "model/layer_stream.h"

#include <deque>

#include "model/embedding.h"

namespace bitmill {

Index token_count(std::span<const Text> texts) {
  Index count = 0;
  for (const Text& text : texts) count += std::ssize(text);
  return count;
}

LayerStream::LayerStream(const Checkpoint& checkpoint, Forward& forward,
                         std::span<const Text> texts)
    : forward_(forward) {
  for (const Text& text : texts) lengths_.push_back(std::ssize(text));
  batches_ = make_batches(lengths_);
  states_.reshape(token_count(texts), forward.config().width);
  const Embedding embedding(checkpoint, forward.config());
  Index row = 0;
  for (const Text& text : texts) {
    embedding.look_up(text, 0, states_.view().row_range(row, std::ssize(text)));
    row += std::ssize(text);
  }
}

void LayerStream::run(const Layer& layer) {
  each_batch([&](std::span<const Segment> segments, MatrixView batch, Index /*first*/) {
    forward_.run_layer(layer, segments, batch);
  });
}

void LayerStream::run(const Layer& layer, Progress& progress) {
  each_batch([&](std::span<const Segment> segments, MatrixView batch, Index /*first*/) {
    forward_.run_layer(layer, segments, batch);
    progress.advance(static_cast<double>(batch.rows));
  });
}

void LayerStream::each_batch(const Step& step) {
  const ModelConfig& config = forward_.config();
  // The first is that of the batch's first text, which may have begun in an earlier batch.
  std::deque<KvCache> caches;
  Index row = 0;
  for (const std::vector<Excerpt>& batch : batches_) {
    std::vector<Segment> segments;
    Index rows = 0;
    for (const Excerpt& excerpt : batch) {
      const Index length = lengths_[excerpt.run];
      if (caches.size() == segments.size()) {
        caches.emplace_back(config.kv_heads, config.head_size, length);
      }
      KvCache& cache = caches[segments.size()];
      cache.reserve(length);
      segments.push_back({&cache, excerpt.first, excerpt.count});
      rows += excerpt.count;
    }
    step(segments, states_.view().row_range(row, rows), row);
    if (segments.size() > 1) std::swap(caches.front(), caches[segments.size() - 1]);
    row += rows;
  }
}

}  // namespace bitmill
