#include "model/engine.h"

namespace bitmill {

Sequence::Sequence(const ModelConfig& config) : is_recurrent_(!config.recurrent_layers.empty()) {
  for (Index i = 0; i < config.layers - config.sharing_layers; ++i) {
    const LayerConfig layer = config.layer(i);
    caches_.emplace_back(layer.kv_heads, layer.head_size, 0);
  }
}

void Sequence::reserve(Index tokens) {
  if (caches_.empty() || tokens <= caches_[0].capacity()) return;
  // Growing by a quarter keeps both the copying and the unused room small.
  tokens = std::max(tokens, caches_[0].capacity() * 5 / 4);
  for (KvCache& cache : caches_) cache.reserve(tokens);
}

void Sequence::truncate(Index length) {
  tokens_.resize(std::min(length, this->length()));
  if (length < cached_) cached_ = is_recurrent_ ? 0 : length;
}

void Sequence::extend_from(Sequence& other, Index length) {
  tokens_.assign(other.tokens_.begin(), other.tokens_.begin() + length);
  if (is_recurrent_ && other.cached_ > length) return;
  if (is_long_ != other.is_long_) cached_ = 0;
  is_long_ = other.is_long_;
  length = std::min(length, other.cached_);
  if (length <= cached_) return;
  reserve(length);
  const Index first = cached_ / KvCache::kKeyTile * KvCache::kKeyTile;
  const Index count = round_up(length, KvCache::kKeyTile) - first;
  const auto tiles = [&](KvCache& cache) {
    const Index position_size = cache.regions().cols / cache.capacity();
    return cache.regions().col_range(first * position_size, count * position_size);
  };
  for (std::size_t i = 0; i < caches_.size(); ++i) {
    active_device().copy(tiles(other.caches_[i]), tiles(caches_[i]));
    caches_[i].recurrent_state() = other.caches_[i].recurrent_state();
  }
  cached_ = length;
}

Index Sequence::append(std::span<const Token> tokens, const ModelConfig& config) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  reserve(length());
  if (is_long_ != config.is_long(length())) cached_ = 0;
  is_long_ = config.is_long(length());
  return length() - cached_;
}

Index Sequence::bytes_per_token(const ModelConfig& config) {
  Index values = 0;
  for (Index i = 0; i < config.layers - config.sharing_layers; ++i) {
    values += 2 * config.layer(i).kv_heads * config.layer(i).head_size;
  }
  return values * Index{sizeof(Half)};
}

Index Sequence::fixed_bytes(const ModelConfig& config) {
  return std::ranges::count(config.recurrent_layers, true) * config.delta_value_heads *
         config.delta_head_size * config.delta_head_size * Index{sizeof(float)};
}

Engine::Engine(const Checkpoint& checkpoint, const LoadWeights& load)
    : forward_(checkpoint),
      embedding_(checkpoint, config()),
      layers_(config().layers),
      head_(load_head(checkpoint, config(), load)) {
  for (Index i = 0; i < config().layers; ++i)
    layers_[i] = load_layer(checkpoint, config(), i, load);
}

std::vector<const Weights*> Engine::weights() const {
  std::vector<const Weights*> all{&head_.matrices[0].weights};
  const auto add = [&](std::initializer_list<const Projection*> projections) {
    for (const Projection* projection : projections) {
      for (const Linear& linear : projection->matrices) all.push_back(&linear.weights);
    }
  };
  for (const Layer& layer : layers_) {
    add({&layer.attention_in, &layer.attention_out, &layer.feed_forward_in,
         &layer.feed_forward_out});
    if (layer.input) add({&layer.input->gate, &layer.input->out});
    if (!layer.experts) continue;
    add({&layer.experts->router});
    for (const Expert& expert : std::span(layer.experts->each).first(config().experts_used)) {
      add({&expert.in, &expert.out});
    }
  }
  return all;
}

MatrixView Engine::advance(std::span<const Feed> feeds) {
  Index rows = 0;
  for (const Feed& feed : feeds) rows += feed.predictions;
  logits_.reshape(rows, config().vocabulary);
  run_layers(feeds, [&](Index first, ConstMatrixView states) {
    forward_.run_head(head_, states, logits_.view().row_range(first, states.rows));
  });
  return logits_.view();
}

void Engine::advance(std::span<const Feed> feeds, Index most_rows, const LogitsSink& sink) {
  run_layers(feeds, [&](Index first, ConstMatrixView states) {
    for (Index row = 0; row < states.rows; row += most_rows) {
      logits_.reshape(std::min(most_rows, states.rows - row), config().vocabulary);
      forward_.run_head(head_, states.row_range(row, logits_.rows()), logits_.view());
      sink(first + row, logits_.view());
    }
  });
}

void Engine::run_layers(std::span<const Feed> feeds,
                        const std::function<void(Index, ConstMatrixView)>& take) {
  std::vector<Index> lengths;
  for (const Feed& feed : feeds) lengths.push_back(feed.sequence->append(feed.tokens, config()));
  Index finished = 0;
  for (const std::vector<Excerpt>& batch : make_batches(lengths)) {
    std::vector<Segment> segments;
    std::vector<Index> last_rows;
    Index rows = 0;
    for (const Excerpt& excerpt : batch) rows += excerpt.count;
    states_.reshape(rows, config().width);
    Index row = 0;
    for (const Excerpt& excerpt : batch) {
      const Feed& feed = feeds[excerpt.run];
      Sequence& sequence = *feed.sequence;
      const auto tokens = std::span(sequence.tokens_).subspan(sequence.cached_, excerpt.count);
      embedding_.look_up(tokens, sequence.cached_, states_.view().row_range(row, excerpt.count));
      segments.push_back(
          {nullptr, sequence.cached_, excerpt.count, sequence.length(), tokens.data()});
      sequence.cached_ += excerpt.count;
      const Index unwanted = lengths[excerpt.run] - feed.predictions - excerpt.first;
      for (Index i = std::max<Index>(unwanted, 0); i < excerpt.count; ++i) {
        last_rows.push_back(row + i);
      }
      row += excerpt.count;
    }
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const Index cache_layer = config().layer(layers_[i].index).cache_layer;
      for (std::size_t j = 0; j < batch.size(); ++j) {
        segments[j].cache = &feeds[batch[j].run].sequence->caches_[cache_layer];
      }
      const bool last = i + 1 == layers_.size();
      forward_.run_layer(layers_[i], segments, states_.view(), last ? &last_rows : nullptr);
    }
    const Index count = std::ssize(last_rows);
    take(finished, states_.view().row_range(0, count));
    finished += count;
  }
}

}  // namespace bitmill
