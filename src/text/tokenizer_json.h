#pragma once

#include <optional>
#include <string>

#include "containers/json_file.h"
#include "text/tokenizer_spec.h"

// The tokenizer.json of the `tokenizers` package. Reading belongs inside with_json_context.
namespace bitmill {

// The value under a key, or null: Hugging Face files leave a key out as readily as they null it.
const Json& member(const Json& object, const char* key);

// Gaps in the ids are left as unused tokens without text. `chosen_rule` is the user's choice of
// `tokenizer.ggml.pre`.
TokenizerSpec spec_from_json(const Json& document, const std::optional<std::string>& chosen_rule);
// Whether the post-processor settles which tokens go around a text.
bool has_framing_template(const Json& document);
// From a description with `content` and the flags; the lists grow to hold `id`.
void add_token(TokenizerSpec& spec, Index id, const Json& description);

Json spec_to_json(const TokenizerSpec& spec);

}  // namespace bitmill
