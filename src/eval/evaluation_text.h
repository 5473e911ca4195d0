#pragma once

#include <filesystem>

#include "eval/chunks.h"

namespace bitmill {

// Plain text, unless the name ends in .jsonl, .ndjson or .json. Then each line is {"text": ...},
// a conversation (a list of messages, perhaps under "messages" or "conversations"), or one message.
NamedText read_evaluation_text(const std::filesystem::path& path);

// Whether that takes the file for JSON.
bool holds_records(const std::filesystem::path& path);

}  // namespace bitmill
