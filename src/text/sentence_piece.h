#pragma once

#include <string_view>

#include "text/tokenizer_spec.h"

namespace bitmill {

// From the bytes of a tokenizer.model. Refuses one that is not BPE with byte fallback, or that
// changes text beyond marking its spaces.
TokenizerSpec spec_from_sentence_piece(std::string_view model);

}  // namespace bitmill
