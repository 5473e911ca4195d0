#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitmill {

// What the ByteLevel pre-tokenizer of `tokenizers` splits by, unless told not to.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// A way to cut text into words that llama.cpp has built in, and selects by `tokenizer.ggml.pre`.
struct SplitRule {
  std::vector<std::string_view> names;  // The first is the one that we write.
  std::vector<std::string> patterns;    // Each cuts the pieces that the one before left.
  bool ignore_merges = false;           // A word that is a token is taken whole.
  // What the rule's models do, for a file that does not say.
  bool add_bos = false;
  bool nfc = false;
};

// Null if there is none.
const SplitRule* rule_named(std::string_view name);
// The rule with these patterns; of several, one that agrees on `ignore_merges`.
const SplitRule* rule_matching(std::span<const std::string> patterns, bool ignore_merges);

}  // namespace bitmill
