#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "containers/metadata.h"

namespace bitmill {

// Whether text that spells a control token, such as "<|im_end|>", becomes that token.
enum class Specials { kParse, kPlainText };

// Byte-level or SentencePiece-style BPE. Takes any bytes, and is safe to share between threads.
class Tokenizer {
 public:
  // From the `tokenizer.` keys of a checkpoint.
  explicit Tokenizer(const Metadata& metadata);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Adds no token of its own: see `start_token`.
  std::vector<Token> encode(std::string_view text, Specials specials) const;
  // For text that mixes a trusted frame with someone's words. A control token spelled in what went
  // through `escape` stays text in `encode_escaped`, which otherwise parses them.
  std::string escape(std::string_view text) const;
  std::vector<Token> encode_escaped(std::string_view text) const;

  // The bytes that a token stands for, which need not be whole characters. A control token gives
  // its spelling, and padding nothing.
  std::string piece(Token token) const;
  // The pieces, joined: the space that SentencePiece puts in front of a text is kept.
  std::string decode(std::span<const Token> tokens) const;

  Index size() const;
  bool is_control(Token token) const;
  // Whether generation ends at this token.
  bool is_stop(Token token) const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  std::optional<Token> unknown() const;
  std::optional<Token> padding() const;
  // The token that the model wants in front of every text, if any.
  std::optional<Token> start_token() const;
  // The one that it wants after every text, which few do.
  std::optional<Token> end_token() const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace bitmill
