#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "base/progress.h"
#include "model/forward.h"

namespace bitmill {

using Text = std::vector<Token>;

Index token_count(std::span<const Text> texts);

// Takes independent texts through a model a layer at a time, so that only one layer and the texts'
// residual stream are ever in memory. Calibration and evaluation run on this.
class LayerStream {
 public:
  // `forward` must outlive this. Layers are to be run in order.
  LayerStream(const Checkpoint& checkpoint, Forward& forward, std::span<const Text> texts);

  void run(const Layer& layer);
  // Advances `progress` by one for each token.
  void run(const Layer& layer, Progress& progress);

  // For other work than a whole layer. A batch is some of the states, from the row `first` on.
  // `layer` matters only where layers differ in their keys and values.
  using Step = std::function<void(std::span<const Segment>, MatrixView batch, Index first)>;
  void each_batch(const Step& step, Index layer = 0);

  // A row for each token, text after text, on the forward pass's device.
  ConstMatrixView states() const { return states_.view(); }
  const Matrix& matrix() const { return states_; }
  Matrix take_states() { return std::move(states_); }

 private:
  Forward& forward_;
  std::vector<Text> texts_;
  std::vector<std::vector<Excerpt>> batches_;
  Matrix states_{forward_.device()};
  // Of each text, for the layers whose keys and values later ones share.
  std::map<Index, std::deque<KvCache>> shared_caches_;
};

}  // namespace bitmill
