#pragma once

#include <algorithm>

#include "base/half.h"
#include "base/matrix.h"

namespace bitmill {

// The keys and values of one sequence in one layer, as 16-bit floats.
class KvCache {
 public:
  // Keys are stored transposed, this many at a time, so that a vector holds one dimension of many.
  static constexpr Index kKeyTile = 64;

  KvCache(Index kv_heads, Index head_size, Index capacity)
      : kv_heads_(kv_heads),
        head_size_(head_size),
        capacity_(round_up(capacity, kKeyTile)),
        head_values_(capacity_ * (head_size + round_up(head_size, 16))),
        values_(kv_heads * head_values_) {}

  Index capacity() const { return capacity_; }

  // Makes room for `positions`, keeping the contents.
  void reserve(Index positions) {
    if (positions <= capacity_) return;
    KvCache larger(kv_heads_, head_size_, positions);
    for (Index head = 0; head < kv_heads_; ++head) {
      std::copy_n(keys(head, 0).data, capacity_ * head_size_, larger.keys(head, 0).data);
      std::copy_n(values(head).data, capacity_ * values(head).stride, larger.values(head).data);
    }
    *this = std::move(larger);
  }

  // A row for each dimension, of the keys from `position` to the end of its tile.
  View<Half> keys(Index head, Index position) {
    const Index place = position % kKeyTile;
    Half* tile = values_.data() + head * head_values_ + (position - place) * head_size_;
    return {tile + place, head_size_, kKeyTile - place, kKeyTile};
  }
  // A row for each position.
  View<Half> values(Index head) {
    return {values_.data() + head * head_values_ + capacity_ * head_size_, capacity_, head_size_,
            round_up(head_size_, 16)};
  }

 private:
  Index kv_heads_;
  Index head_size_;
  Index capacity_;
  Index head_values_;
  Buffer<Half> values_;
};

}  // namespace bitmill
