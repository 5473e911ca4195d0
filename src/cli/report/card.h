#pragma once

#include <string>

#include "pipeline/quantize.h"

namespace bitmill::cli {

// A README.md for the Hugging Face hub. It holds no local path.
std::string model_card(const QuantizeResult& result);

}  // namespace bitmill::cli
