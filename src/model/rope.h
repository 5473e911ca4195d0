#pragma once

#include <span>
#include <vector>

#include "containers/metadata.h"
#include "model/architecture.h"
#include "model/config.h"

namespace bitmill {

// Rotary positions, as GGUF's keys describe them.
struct Rope {
  enum class Scaling { kNone, kLinear, kYarn };

  double base = 10000;
  double local_base = 10000;  // If the architecture has one.
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  Index original_context = 0;   // For YaRN and LongRoPE.
  double attention_factor = 1;  // On top of YaRN's own.

  static Rope from_keys(const Architecture& architecture, const Metadata& metadata, Index context);
  void to_keys(const Architecture& architecture, Metadata& metadata) const;

  // What multiplies the sines and cosines.
  double magnitude() const;
  // `divisors` has one for each rotated pair, or is empty.
  std::vector<float> frequencies(Index rotated_size, std::span<const float> divisors) const;
};

// Llama 3 slows the long waves only. GGUF has no keys for that, just the resulting divisors.
struct Llama3Scaling {
  double factor = 8;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  Index original_context = 8192;

  std::vector<float> divisors(double base, Index head_size) const;
};

}  // namespace bitmill
