#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "containers/metadata.h"

namespace bitmill {

inline constexpr Index kMostTokens = Index{1} << 22;
inline constexpr std::size_t kLongestToken = 8192;  // Bytes.
inline constexpr std::size_t kMostSplitPatterns = 16;

// How SentencePiece writes a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

inline constexpr std::string_view kSplitRuleKey = "tokenizer.ggml.pre";
inline constexpr std::string_view kChatTemplateKey = "tokenizer.chat_template";
// The names of further templates, each under `tokenizer.chat_template.NAME`.
inline constexpr std::string_view kChatTemplateNamesKey = "tokenizer.chat_templates";

// Numbered as in GGUF.
enum class TokenType : std::int32_t {
  kNormal = 1,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte
};

// A token that is looked for in the text before the text is cut into words.
struct AddedToken {
  Token id = 0;
  bool lstrip = false;       // Swallows the whitespace before it.
  bool rstrip = false;       // And after it.
  bool single_word = false;  // Not inside a word.
  bool normalized = false;   // Looked for after normalization.
};

// Which stretches of text between added tokens get a space in front, as the Metaspace pre-tokenizer
// has it: only those that lack one.
enum class PrependScheme { kNever, kFirst, kAlways };

// All that defines a tokenizer. GGUF keys and Hugging Face files are two spellings of it.
struct TokenizerSpec {
  bool byte_level = true;  // Otherwise in SentencePiece's style.
  std::vector<std::string> tokens;
  std::vector<TokenType> types;
  std::vector<std::string> merges;  // "left right", the most urgent first.
  std::vector<float> scores;        // What SentencePiece merges by, where there is no such list.
  std::vector<AddedToken> added;

  bool nfc = false;
  // Llama 2's normalizer: a space in front of every stretch, even one that has a space already.
  bool always_prepend = false;
  // If set, spaces are marked after normalization, not in it.
  std::optional<PrependScheme> prepend_scheme;
  std::string rule_name = "default";
  std::vector<std::string> split_patterns;
  bool ignore_merges = false;

  std::optional<Token> bos, eos, unknown, padding;
  std::vector<Token> stops;  // `eos` first.
  bool add_bos = false;
  bool add_eos = false;

  Index size() const { return std::ssize(tokens); }
  bool is_control(Token token) const {
    return types[token] == TokenType::kControl || types[token] == TokenType::kUnknown;
  }
  bool prepends_space() const {
    return always_prepend ||
           prepend_scheme.value_or(PrependScheme::kNever) != PrependScheme::kNever;
  }
  // The token for what the vocabulary cannot spell.
  std::optional<Token> fallback() const;
  // Whether llama.cpp ends generation at this token because of its name alone.
  bool stops_by_name(Token token) const;
};

// Every id in the result is in range. Absent keys mean what they mean to llama.cpp.
TokenizerSpec read_tokenizer_keys(const Metadata& metadata);
// What llama.cpp's keys cannot say goes under `tokenizer.bitmill.`, which it ignores.
void write_tokenizer_keys(const TokenizerSpec& spec, Metadata& metadata);
// Makes those of these control tokens that exist into user-defined ones, which runtimes print.
void make_printable(std::span<const std::string_view> tokens, Metadata& metadata);

}  // namespace bitmill
