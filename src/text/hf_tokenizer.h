#pragma once

#include <filesystem>

#include "base/numbers.h"
#include "containers/metadata.h"

namespace bitmill {

// Sets the `tokenizer.` keys from a Hugging Face folder's tokenizer.json, tokenizer_config.json,
// special_tokens_map.json, config.json, generation_config.json, chat_template.jinja and
// chat_template.json; only the first is required. The token list is padded to `embedding_rows`
// (0: unknown). A `tokenizer.ggml.pre` that `metadata` already has is kept, and excuses a
// pre-tokenizer for which llama.cpp has no rule.
void import_tokenizer(const std::filesystem::path& folder, Index embedding_rows,
                      Metadata& metadata);

// Writes tokenizer.json, tokenizer_config.json and generation_config.json into an existing folder.
void export_tokenizer(const Metadata& metadata, const std::filesystem::path& folder);

}  // namespace bitmill
