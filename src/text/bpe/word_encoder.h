#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/bpe/merges.h"
#include "text/bpe/vocabulary.h"
#include "text/regex.h"
#include "text/tokenizer_spec.h"

namespace bitmill {

// The tokens of one text so far, and where in them some recent words are.
struct Encoding {
  explicit Encoding(std::size_t text_size);

  struct Word {
    std::array<std::uint64_t, 3> key{};  // The bytes, zeros, and last the length.
    std::uint64_t first : 56 = 0;
    std::uint64_t count : 8 = 0;
  };
  std::vector<Token> tokens;
  std::vector<Word> recent;
};

// Cuts normalized text that has no added tokens into words, and words into tokens.
class WordEncoder {
 public:
  // The spec must outlive it.
  explicit WordEncoder(const TokenizerSpec& spec);

  void encode(std::string_view text, Encoding& encoding) const;

 private:
  void split_by_patterns(std::string_view text, std::size_t step, Encoding& encoding) const;
  void split_at_spaces(std::string_view text, Encoding& encoding) const;
  void recall_or_merge(std::string_view word, Encoding& encoding) const;
  void merge(std::string_view word, std::vector<Token>& tokens) const;
  void spell_bytes(std::string_view word, std::vector<Token>& tokens) const;
  void spell_characters(std::string_view word, std::vector<Token>& tokens) const;

  const TokenizerSpec& spec_;
  Vocabulary vocabulary_;
  MergeTable merges_;
  std::vector<Regex> patterns_;
  Token fallback_;
  std::array<Token, 256> byte_tokens_{};
  std::array<bool, 256> joins_space_{};  // Whether some token has a space after this byte.
};

}  // namespace bitmill
