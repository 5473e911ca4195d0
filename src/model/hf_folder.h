#pragma once

#include <array>
#include <filesystem>

#include "containers/metadata.h"
#include "model/hf_config.h"

namespace bitmill {

// The files that define a tokenizer, beside config.json. The two of which one is required come
// last: a download that has brought either has brought the rest.
inline constexpr std::array kTokenizerFiles = {"tokenizer_config.json", "special_tokens_map.json",
                                               "added_tokens.json",     "generation_config.json",
                                               "chat_template.jinja",   "chat_template.json",
                                               "tokenizer.json",        "tokenizer.model"};

// Sets a folder's `tokenizer.` keys. A `tokenizer.ggml.pre` in `known` stands in for a
// pre-tokenizer that llama.cpp has no rule for.
void read_hf_tokenizer(const std::filesystem::path& folder, Index embedding_rows,
                       const Metadata& known, Metadata& metadata);

// The folder's tensors in the order of use, as views with GGUF's names and row order. Corrects the
// sizes for which the tensors are the better witness.
std::vector<Tensor> read_hf_tensors(const std::filesystem::path& folder, HfConfig& config);

}  // namespace bitmill
