#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace bitmill {
namespace {

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

// Whether a character is already in NFC and never joins the one before it. U+11A7 is named because
// utf8proc 2.8 takes it for a final consonant, and loses it after a Hangul syllable.
bool starts_afresh(char32_t code) { return code < 0x300 || code == 0x11A7 || code == kStrayByte; }

// utf8proc_NFC would do, but it orders marks in quadratic time.
void append_composed(std::string_view text, std::string& result) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const Character next = first_character(text);
    std::array<utf8proc_int32_t, 8> parts{};
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code),
                                               parts.data(), parts.size(), kOptions, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(next.size);
  }
  const auto order = [](auto code) { return utf8proc_get_property(code)->combining_class; };
  for (auto mark = codes.begin(); mark != codes.end();) {
    const auto end = std::find_if(mark, codes.end(), [&](auto code) { return order(code) == 0; });
    if (end - mark > 1) std::ranges::stable_sort(mark, end, {}, order);
    mark = std::max(end, mark + 1);
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
  for (const auto code : codes) result += to_utf8(code);
}

}  // namespace

Character first_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (bytes[0] < 0x80) return {bytes[0], 1};
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(bytes, std::ssize(text), &code);
  if (size < 0) return {kStrayByte, 1};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(size)};
}

Character last_character(std::string_view text) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(4, text.size()); ++size) {
    const Character last = first_character(text.substr(text.size() - size));
    if (last.code != kStrayByte && last.size == size) return last;
  }
  return {kStrayByte, 1};
}

std::size_t valid_utf8_size(std::string_view text) {
  return text.size() - trim_start(text, [](char32_t code) { return code != kStrayByte; }).size();
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    std::size_t start = text.size() - trim_start(text, starts_afresh).size();
    if (start == text.size()) break;
    const auto rest = trim_start(text.substr(start), [](auto c) { return !starts_afresh(c); });
    if (start > 0) {
      const Character base = last_character(text.substr(0, start));
      if (base.code != kStrayByte) start -= base.size;
    }
    result += text.substr(0, start);
    append_composed(text.substr(start, text.size() - rest.size() - start), result);
    text = rest;
  }
  result += text;
  return result;
}

char32_t to_upper(char32_t code) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(code)); }
char32_t to_lower(char32_t code) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(code)); }

bool is_space(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const auto category = category_of(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_word_character(char32_t code) {
  const auto category = category_of(code);
  const bool joiner = code == 0x200C || code == 0x200D;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

}  // namespace bitmill
