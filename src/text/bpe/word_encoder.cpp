#include "text/bpe/word_encoder.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "text/unicode.h"

namespace bitmill {
namespace {

// The patterns are written for Oniguruma, whose `\s` differs from PCRE2's at U+180E.
std::string to_pcre(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const auto item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    pattern.remove_prefix(item.size());
  }
  return result;
}

}  // namespace

Encoding::Encoding(std::size_t text_size)
    : recent(std::bit_ceil(std::min<std::size_t>(text_size / 8, 1 << 15))) {
  tokens.reserve(text_size / 4);
}

WordEncoder::WordEncoder(const TokenizerSpec& spec)
    : spec_(spec),
      vocabulary_(spec.tokens),
      merges_(list_merges(spec, vocabulary_)),
      fallback_(spec.fallback().value_or(kNoToken)) {
  for (const std::string& pattern : spec.split_patterns) patterns_.emplace_back(to_pcre(pattern));
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text(1, static_cast<char>(byte));
    byte_tokens_[byte] =
        vocabulary_.find(spec.byte_level ? to_printable(text) : byte_token_text(byte));
  }
  if (spec.byte_level) return;
  for (const std::string_view text : spec.tokens) {
    for (auto at = text.find(kSpaceMark, 1); at < text.size(); at = text.find(kSpaceMark, at + 1)) {
      joins_space_[static_cast<unsigned char>(text[at - 1])] = true;
    }
  }
}

void WordEncoder::encode(std::string_view text, Encoding& encoding) const {
  while (!text.empty()) {
    const std::size_t valid = valid_utf8_size(text);
    if (valid > 0) {
      split_by_patterns(text.substr(0, valid), 0, encoding);
    } else {
      merge(text.substr(0, 1), encoding.tokens);
    }
    text.remove_prefix(std::max<std::size_t>(valid, 1));
  }
}

void WordEncoder::split_by_patterns(std::string_view text, std::size_t step,
                                    Encoding& encoding) const {
  if (step < patterns_.size()) {
    patterns_[step].split(
        text, [&](std::string_view piece) { split_by_patterns(piece, step + 1, encoding); });
  } else if (spec_.byte_level || spec_.ignore_merges) {
    recall_or_merge(text, encoding);
  } else {
    split_at_spaces(text, encoding);
  }
}

// SentencePiece merges a whole text as one word. Cutting it where no token could reach across
// changes nothing, and makes the pieces short enough to recur.
void WordEncoder::split_at_spaces(std::string_view text, Encoding& encoding) const {
  std::size_t done = 0;
  for (auto at = text.find(kSpaceMark, 1); at < text.size(); at = text.find(kSpaceMark, at + 1)) {
    if (joins_space_[static_cast<unsigned char>(text[at - 1])]) continue;
    recall_or_merge(text.substr(done, at - done), encoding);
    done = at;
  }
  recall_or_merge(text.substr(done), encoding);
}

void WordEncoder::recall_or_merge(std::string_view word, Encoding& encoding) const {
  std::vector<Token>& tokens = encoding.tokens;
  decltype(Encoding::Word::key) key{};
  if (word.size() >= sizeof key) return merge(word, tokens);
  std::memcpy(key.data(), word.data(), word.size());
  key.back() |= word.size() << 56;
  std::uint64_t hash = 0;
  for (const std::uint64_t part : key) hash = std::rotl((hash ^ part) * 0x9E3779B97F4A7C15, 24);
  Encoding::Word& known = encoding.recent[hash & (encoding.recent.size() - 1)];
  if (known.key == key) {
    for (std::size_t i = 0; i < known.count; ++i) tokens.push_back(tokens[known.first + i]);
    return;
  }
  const std::size_t first = tokens.size();
  merge(word, tokens);
  known = {key, first, tokens.size() - first};
}

void WordEncoder::merge(std::string_view word, std::vector<Token>& tokens) const {
  if (spec_.ignore_merges) {
    const Token whole = vocabulary_.find(spec_.byte_level ? to_printable(word) : word);
    if (whole != kNoToken && spec_.types[whole] == TokenType::kNormal)
      return tokens.push_back(whole);
  }
  const std::size_t first = tokens.size();
  if (spec_.byte_level) {
    spell_bytes(word, tokens);
  } else {
    spell_characters(word, tokens);
  }
  merges_.apply(tokens, first);
}

// Some vocabularies lack a few bytes, SmolLM's for one. `tokenizers` drops those.
void WordEncoder::spell_bytes(std::string_view word, std::vector<Token>& tokens) const {
  for (const unsigned char byte : word) {
    const Token token = byte_tokens_[byte] != kNoToken ? byte_tokens_[byte] : fallback_;
    if (token != kNoToken) tokens.push_back(token);
  }
}

void WordEncoder::spell_characters(std::string_view word, std::vector<Token>& tokens) const {
  const auto has_token = [&](unsigned char byte) { return byte_tokens_[byte] != kNoToken; };
  const std::size_t first = tokens.size();
  while (!word.empty()) {
    const auto character = word.substr(0, first_character(word).size);
    word.remove_prefix(character.size());
    if (const Token token = vocabulary_.find(character); token != kNoToken) {
      tokens.push_back(token);
    } else if (std::ranges::all_of(character, has_token)) {
      spell_bytes(character, tokens);
    } else if (fallback_ != kNoToken && (tokens.size() == first || tokens.back() != fallback_)) {
      tokens.push_back(fallback_);
    }
  }
}

}  // namespace bitmill
