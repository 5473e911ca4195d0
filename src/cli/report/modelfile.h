#pragma once

#include <filesystem>
#include <string>

namespace bitmill::cli {

// What `ollama create` needs for a GGUF, to be saved at `place`.
std::string ollama_modelfile(const std::filesystem::path& gguf, const std::filesystem::path& place);

}  // namespace bitmill::cli
