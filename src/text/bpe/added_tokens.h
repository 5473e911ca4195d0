#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"
#include "text/tokenizer_spec.h"

namespace bitmill {

// Finds added tokens in text: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  struct Entry {
    std::string text;
    AddedToken token;
    bool control;
  };
  // Ordinary text, which may be empty, and the token after it, which the last one lacks.
  struct Stretch {
    std::string_view text;
    Token token = kNoToken;
  };

  explicit AddedTokenFinder(std::vector<Entry> entries);

  // The longest entry that `text`, which is not empty, starts with; or null.
  const Entry* at_start(std::string_view text) const;
  std::vector<Stretch> split(std::string_view text, bool find_control) const;

 private:
  std::vector<Entry> entries_;  // Sorted by text, which makes them a trie.
  std::array<bool, 256> starts_entry_{};
};

}  // namespace bitmill
