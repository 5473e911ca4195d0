#pragma once

#include <array>
#include <filesystem>

#include "model/checkpoint.h"

namespace bitmill {

inline constexpr std::array kAdapterFiles = {"adapter_config.json", "adapter_model.safetensors"};

// Merges a LoRA adapter that PEFT saved. A matrix with a pair becomes a view that adds their
// product when it is read, and a tensor that the adapter holds whole takes the model's place. So
// does its tokenizer, if it has one.
void merge_lora(const std::filesystem::path& folder, Checkpoint& model);

}  // namespace bitmill
