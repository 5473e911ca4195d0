#pragma once

#include "model/architectures/gemma2.h"
#include "model/architectures/gemma3.h"
#include "model/architectures/gemma4.h"
#include "model/architectures/gpt2.h"
#include "model/architectures/granite.h"
#include "model/architectures/llama.h"
#include "model/architectures/phi3.h"
#include "model/architectures/qwen2.h"
#include "model/architectures/qwen3.h"
#include "model/architectures/qwen35.h"
#include "model/architectures/qwen35moe.h"
#include "model/architectures/qwen3moe.h"
#include "model/architectures/smollm3.h"

namespace bitmill::architectures {

inline std::vector<Architecture> registry() {
  return {llama(),  qwen2(),  qwen3(), qwen3moe(), qwen35(),  qwen35moe(), gemma2(),
          gemma3(), gemma4(), phi3(),  smollm3(),  granite(), gpt2()};
}

}  // namespace bitmill::architectures
