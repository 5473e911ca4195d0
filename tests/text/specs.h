#pragma once

#include <string>
#include <vector>

#include "containers/metadata.h"
#include "text/bpe/vocabulary.h"
#include "text/split_rules.h"
#include "text/tokenizer_spec.h"
#include "text/unicode.h"

namespace bitmill {

inline Token push_token(TokenizerSpec& spec, const std::string& text, TokenType type) {
  spec.tokens.push_back(text);
  spec.types.push_back(type);
  return static_cast<Token>(spec.size() - 1);
}

inline Token push_added(TokenizerSpec& spec, const std::string& text, TokenType type,
                        AddedToken flags = {}) {
  flags.id = push_token(spec, text, type);
  spec.added.push_back(flags);
  return flags.id;
}

// Each byte is its own id, and the results of the merges follow from 256.
inline TokenizerSpec byte_level_spec(const std::vector<std::string>& merges,
                                     const std::string& rule = "gpt-2") {
  TokenizerSpec spec;
  spec.rule_name = rule;
  spec.split_patterns = rule_named(rule)->patterns;
  spec.merges = merges;
  for (int byte = 0; byte < 256; ++byte) {
    push_token(spec, to_printable(std::string(1, static_cast<char>(byte))), TokenType::kNormal);
  }
  for (const std::string& merge : merges)
    push_token(spec, replace_all(merge, " ", ""), TokenType::kNormal);
  return spec;
}

inline Metadata keys_of(const TokenizerSpec& spec) {
  Metadata metadata;
  write_tokenizer_keys(spec, metadata);
  return metadata;
}

}  // namespace bitmill
