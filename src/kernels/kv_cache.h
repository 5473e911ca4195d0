#pragma once

#include <vector>

#include "base/half.h"
#include "base/matrix.h"

namespace bitmill {

class Device;

// The keys and values of one sequence in one layer, as 16-bit floats on the active device. Each
// head has a region for its keys and then one for its values. A device orders a region as it likes,
// so long as whole tiles of positions follow one another.
class KvCache {
 public:
  static constexpr Index kKeyTile = 64;

  KvCache(Index kv_heads, Index head_size, Index capacity);

  Index capacity() const { return capacity_; }
  // Makes room for `positions`, keeping the contents.
  void reserve(Index positions);

  // A region has this much room for each position.
  static constexpr Index padded_size(Index head_size) { return round_up(head_size, 32); }
  // A row for each region.
  View<Half> regions() {
    return {values_.data(), 2 * kv_heads_, capacity_ * padded_size(head_size_)};
  }

  // The processor stores a tile of keys transposed, so that a vector holds one dimension of many.
  // This has a row for each dimension, of the keys from `position` to the end of its tile.
  View<Half> keys(Index head, Index position) {
    const Index place = position % kKeyTile;
    Half* tile = regions()[2 * head] + (position - place) * padded_size(head_size_);
    return {tile + place, head_size_, kKeyTile - place, kKeyTile};
  }
  // The processor's values: a row for each position.
  View<Half> values(Index head) {
    return {regions()[2 * head + 1], capacity_, head_size_, padded_size(head_size_)};
  }

  // What a recurrent layer keeps in place of keys and values, on the processor.
  std::vector<float>& recurrent_state() { return recurrent_state_; }

 private:
  Device* device_;
  Index kv_heads_;
  Index head_size_;
  Index capacity_ = 0;
  Buffer<Half> values_;
  std::vector<float> recurrent_state_;
};

}  // namespace bitmill
