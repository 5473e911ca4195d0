#include "model/config.h"

namespace bitmill {

LayerConfig ModelConfig::layer(Index index) const {
  const auto is_among = [&](const std::vector<bool>& marks) {
    return index < std::ssize(marks) && marks[index];
  };
  const bool is_local = window > 0 && is_among(local_layers);
  const Index first_sharing = layers - sharing_layers;
  LayerConfig own{
      .ffn_width = ffn_width, .kv_heads = kv_heads, .head_size = head_size, .cache_layer = index};
  own.rotates = positions != Positions::kLearned &&
                (unrotated_every == 0 || (index + 1) % unrotated_every != 0);
  own.keys_are_values = global_keys_are_values && !is_local;
  if (is_local) {
    own.window = window;
    if (local_kv_heads > 0) own.kv_heads = local_kv_heads;
    if (local_head_size > 0) own.head_size = local_head_size;
  }
  if (index >= first_sharing) {
    own.shares_cache = true;
    own.cache_layer = first_sharing - (is_local ? 2 : 1);
    if (sharing_ffn_width > 0) own.ffn_width = sharing_ffn_width;
  }
  if (is_among(recurrent_layers)) {
    own.is_recurrent = true;
    own.kv_heads = 0;
  }
  return own;
}

std::vector<bool> all_but_every(Index period, Index layers) {
  std::vector<bool> marks(layers);
  for (Index i = 0; i < layers; ++i) marks[i] = period == 0 || (i + 1) % period != 0;
  return marks;
}

}  // namespace bitmill
