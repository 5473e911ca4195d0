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

class Tokenizer {
 public:
  // From the `tokenizer.` keys of a checkpoint.
  explicit Tokenizer(const Metadata& metadata);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Adds no token of its own: see `start_token`.
  std::vector<Token> encode(std::string_view text, Specials specials) const;
  // The bytes that a token stands for, which need not be whole characters.
  std::string piece(Token token) const;
  std::string decode(std::span<const Token> tokens) const;

  Index size() const;
  bool is_control(Token token) const;
  // Whether generation ends at this token.
  bool is_stop(Token token) const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  // The token that the model wants in front of every text, if any.
  std::optional<Token> start_token() const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace bitmill
