#pragma once

#include "pipeline/quantize.h"

namespace bitmill {

// Quantizes to one target after another, and keeps only the smallest whose KL on the built-in text
// is at most `most_kl`. It takes a larger file to be a better one, and so tries only a few.
QuantizeResult quantize_to_kl(const QuantizeOptions& options, double most_kl);

}  // namespace bitmill
