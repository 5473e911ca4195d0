#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"

namespace bitmill {

inline constexpr Token kNoToken = -1;

// Finds tokens by their text, which must outlive it. Flat, so that it is built in milliseconds.
class Vocabulary {
 public:
  explicit Vocabulary(std::span<const std::string> tokens);

  // The lowest id with this text, or kNoToken.
  Token find(std::string_view text) const {
    return slots_[slot_of(text, std::hash<std::string_view>()(text))].token;
  }

 private:
  struct Slot {
    std::uint32_t check = 0;
    Token token = kNoToken;
  };
  std::size_t slot_of(std::string_view text, std::uint64_t hash) const;

  std::span<const std::string> tokens_;
  std::vector<Slot> slots_;
};

// A byte-level vocabulary writes each byte as a printable character: a space is U+0120.
std::string to_printable(std::string_view bytes);
std::string from_printable(std::string_view text);

// SentencePiece's tokens for single bytes: "<0x0A>".
std::string byte_token_text(unsigned char byte);
std::optional<unsigned char> byte_of_token(std::string_view text);

}  // namespace bitmill
