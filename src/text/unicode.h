#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace bitmill {

// A byte that belongs to no UTF-8 character counts as a character of its own, with this code.
inline constexpr char32_t kStrayByte = 0xFFFFFFFF;

struct Character {
  char32_t code;
  std::size_t size;
};

// Of text that is not empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

// How many leading bytes are well-formed UTF-8.
std::size_t valid_utf8_size(std::string_view text);
std::string to_utf8(char32_t code);
std::string to_nfc(std::string_view text);

// One character for one: a sharp s does not become two.
char32_t to_upper(char32_t code);
char32_t to_lower(char32_t code);

// What `\s` and `\w` match in a Unicode pattern.
bool is_space(char32_t code);
bool is_word_character(char32_t code);

template <class Predicate>
std::string_view trim_start(std::string_view text, const Predicate& drops) {
  while (!text.empty()) {
    const Character first = first_character(text);
    if (!drops(first.code)) break;
    text.remove_prefix(first.size);
  }
  return text;
}

template <class Predicate>
std::string_view trim_end(std::string_view text, const Predicate& drops) {
  while (!text.empty()) {
    const Character last = last_character(text);
    if (!drops(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace bitmill
