#pragma once

#include <vector>

#include "base/numbers.h"

namespace bitmill {

enum class NormKind { kRms, kLayer };
enum class FeedForward { kGatedSilu, kGelu };
enum class Positions {
  kRotateAdjacent,  // RoPE on dimensions 2j and 2j + 1.
  kRotateHalves,    // RoPE on dimensions j and j + half.
  kLearned,         // A row of `position_embd` is added to each token's.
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
};

}  // namespace bitmill
