#pragma once

#include <optional>

#include "cli/llama/flags.h"
#include "eval/chunks.h"

namespace bitmill::cli::llama {

// What llama-imatrix and llama-perplexity share: the model, the text, and how it is cut.
void add_model_flags(Flags& flags, ModelLocation& model, std::optional<NamedText>& text,
                     Chunking& chunking);

// For those tools, which have no other arguments. False if there is nothing left to do.
bool parse_only_flags(const Flags& flags, Arguments arguments);

}  // namespace bitmill::cli::llama
