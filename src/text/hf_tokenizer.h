#pragma once

#include <filesystem>

#include "base/numbers.h"
#include "containers/metadata.h"

namespace bitmill {

bool has_tokenizer(const std::filesystem::path& folder);

// Sets the `tokenizer.` keys from a Hugging Face folder's tokenizer.json, or else its
// tokenizer.model, and from the configs and chat templates beside that. The token list is padded to
// `embedding_rows` (0: unknown). A `tokenizer.ggml.pre` that `metadata` already has is kept, and
// excuses a pre-tokenizer for which llama.cpp has no rule. If the tokenizer came with an adapter,
// `model_folder` has the model's configs.
void import_tokenizer(const std::filesystem::path& folder, Index embedding_rows, Metadata& metadata,
                      const std::filesystem::path& model_folder = {});

// Writes tokenizer.json, tokenizer_config.json and generation_config.json into an existing folder.
void export_tokenizer(const Metadata& metadata, const std::filesystem::path& folder);

}  // namespace bitmill
