#include "text/bpe/vocabulary.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <charconv>

#include "text/unicode.h"

namespace bitmill {
namespace {

// Latin-1's visible characters stand for themselves, and the other 68 bytes follow from U+0100.
struct Alphabet {
  std::array<std::string, 256> characters;
  std::array<std::optional<char>, 256 + 68> bytes;

  Alphabet() {
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = visible ? byte : spare++;
      characters[byte] = to_utf8(code);
      bytes[code] = static_cast<char>(byte);
    }
  }
};

const Alphabet& alphabet() {
  static const Alphabet instance;
  return instance;
}

}  // namespace

Vocabulary::Vocabulary(std::span<const std::string> tokens)
    : tokens_(tokens), slots_(std::bit_ceil(2 * tokens.size() + 1)) {
  for (Token id = 0; id < std::ssize(tokens); ++id) {
    const std::uint64_t hash = std::hash<std::string_view>()(tokens[id]);
    Slot& slot = slots_[slot_of(tokens[id], hash)];
    if (slot.token == kNoToken) slot = {static_cast<std::uint32_t>(hash >> 32), id};
  }
}

std::size_t Vocabulary::slot_of(std::string_view text, std::uint64_t hash) const {
  for (std::size_t at = hash;; ++at) {
    at &= slots_.size() - 1;
    const Slot& slot = slots_[at];
    if (slot.token == kNoToken || (slot.check == hash >> 32 && tokens_[slot.token] == text))
      return at;
  }
}

std::string to_printable(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += alphabet().characters[byte];
  return text;
}

std::string from_printable(std::string_view text) {
  std::string bytes;
  for (std::string_view rest = text; !rest.empty();) {
    const Character next = first_character(rest);
    const auto byte =
        next.code < alphabet().bytes.size() ? alphabet().bytes[next.code] : std::nullopt;
    if (!byte) return std::string(text);
    bytes += *byte;
    rest.remove_prefix(next.size);
  }
  return bytes;
}

std::string byte_token_text(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<unsigned char> byte_of_token(std::string_view text) {
  if (text.size() != 6 || !text.starts_with("<0x")) return std::nullopt;
  unsigned char byte = 0;
  std::from_chars(text.data() + 3, text.data() + 5, byte, 16);
  return text == byte_token_text(byte) ? std::optional(byte) : std::nullopt;
}

}  // namespace bitmill
