#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/bpe/vocabulary.h"
#include "text/tokenizer_spec.h"

namespace bitmill {

struct Merge {
  Token left = kNoToken;
  Token right = kNoToken;
  Token result = kNoToken;
  std::uint32_t rank = 0;  // The lowest goes first, and among equals the leftmost.
};

// In order of rank: the spec's list, less merges of tokens that do not exist; or else every way to
// join two tokens into a third, by the third's score.
std::vector<Merge> list_merges(const TokenizerSpec& spec, const Vocabulary& vocabulary);

// The reverse, for llama.cpp: scores that make tokens in the order in which the merges do.
std::vector<float> scores_from(std::span<const Merge> merges, Index token_count);

class MergeTable {
 public:
  explicit MergeTable(std::span<const Merge> merges);

  // Merges the tokens from position `first` on until none is left to merge, in O(n log n).
  void apply(std::vector<Token>& tokens, std::size_t first) const;

 private:
  // Where the pair is, or the empty slot where it would go.
  std::size_t slot_of(Token left, Token right) const;

  std::vector<Merge> slots_;
};

}  // namespace bitmill
