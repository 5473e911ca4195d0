#pragma once

#include <vector>

#include "base/numbers.h"

namespace bitmill {

enum class NormKind { kRms, kLayer };
enum class FeedForward { kGatedSilu, kGatedGelu, kGelu };
enum class Positions {
  kRotateAdjacent,  // RoPE on dimensions 2j and 2j + 1.
  kRotateHalves,    // RoPE on dimensions j and j + half.
  kLearned,         // A row of `position_embd` is added to each token's.
};

// What may differ from one layer of a model to the next.
struct LayerConfig {
  Index ffn_width = 0;
  Index kv_heads = 0;  // Zero if it is recurrent.
  Index head_size = 0;
  Index window = 0;  // How many tokens each attends to, itself among them; zero for all.
  bool rotates = true;
  bool is_recurrent = false;
  bool keys_are_values = false;
  Index cache_layer = 0;  // Whose keys and values it attends to.
  bool shares_cache = false;
};

// All that the forward pass needs beside the tensors. Biases, Q and K norms, a fused `attn_qkv`
// and a separate head are used wherever the checkpoint has them.
struct ModelConfig {
  NormKind norm = NormKind::kRms;
  FeedForward feed_forward = FeedForward::kGatedSilu;
  Positions positions = Positions::kRotateAdjacent;

  Index layers = 0;
  Index width = 0;
  Index ffn_width = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_size = 0;
  Index vocabulary = 0;  // Rows of the embedding.
  Index context = 0;
  float norm_epsilon = 0;

  // Radians a position, for each rotated pair of a head, with any scaling applied.
  std::vector<float> rope_frequencies;
  // Multiplies the sines and cosines (YaRN).
  float rope_magnitude = 1;

  // The rest is for the few families that have it, and does nothing as it stands here.
  Index rotary_size = 0;  // If only this much of a head is rotated.
  Index unrotated_every = 0;
  // LongRoPE: a text longer than `short_context` has these at every position.
  std::vector<float> long_rope_frequencies{};
  Index short_context = 0;

  float embedding_scale = 1;
  float attention_scale = 0;  // In place of one over the root of the head's size.
  float residual_scale = 1;   // Of what each half of a layer adds to the stream.
  float logit_divisor = 1;
  // Each of these makes x into cap * tanh(x / cap).
  float score_cap = 0;
  float logit_cap = 0;
  bool normalizes_values = false;
  bool gates_attention = false;  // Each head's queries are followed by gates for its output.

  // Local layers see a window of tokens, and may have their own sizes and frequencies.
  std::vector<bool> local_layers{};
  Index window = 0;
  Index local_kv_heads = 0;
  Index local_head_size = 0;
  std::vector<float> local_rope_frequencies{};
  bool global_keys_are_values = false;

  // So many of the last layers attend to the keys and values of the two layers before them.
  Index sharing_layers = 0;
  Index sharing_ffn_width = 0;
  // Of the further embedding that each layer has.
  Index layer_input_width = 0;

  Index experts = 0;
  Index experts_used = 0;
  Index expert_width = 0;
  Index shared_expert_width = 0;

  // Recurrent layers have the gated delta rule in place of attention.
  std::vector<bool> recurrent_layers{};
  Index delta_key_heads = 0;
  Index delta_value_heads = 0;
  Index delta_head_size = 0;
  Index convolution_length = 0;

  LayerConfig layer(Index index) const;
  Index rotated_size() const { return rotary_size > 0 ? rotary_size : head_size; }
  Index expert_ffn_width() const { return expert_width > 0 ? expert_width : ffn_width; }
  bool is_long(Index text_length) const { return short_context > 0 && text_length > short_context; }
};

// Marks the layers that are not the last of each run of `period`.
std::vector<bool> all_but_every(Index period, Index layers);

}  // namespace bitmill
