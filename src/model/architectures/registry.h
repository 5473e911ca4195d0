#pragma once

#include "model/architectures/gpt2.h"
#include "model/architectures/llama.h"
#include "model/architectures/qwen2.h"
#include "model/architectures/qwen3.h"

namespace bitmill::architectures {

inline std::vector<Architecture> registry() { return {llama(), qwen2(), qwen3(), gpt2()}; }

}  // namespace bitmill::architectures
