#include "model/overrides.h"

#include <charconv>
#include <cmath>
#include <type_traits>

#include "base/error.h"

namespace bitmill {
namespace {

template <class T>
constexpr bool kIsInteger = std::is_integral_v<T> && !std::is_same_v<T, bool>;

template <class Number>
Number parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || !std::isfinite(number)) {
    fail("\"{}\" is not a number of that type", text);
  }
  return number;
}

// Numbers get the types that most keys have.
Metadata::Value parse_value(std::string_view type, std::string_view text) {
  if (type == "str") return std::string(text);
  if (type == "float") return parse_number<float>(text);
  if (type == "bool") {
    if (text != "true" && text != "false") fail("a bool is true or false");
    return text == "true";
  }
  if (type != "int") fail("the type must be int, float, bool or str");
  const auto number = parse_number<Index>(text);
  if (std::in_range<std::uint32_t>(number)) return static_cast<std::uint32_t>(number);
  if (std::in_range<std::int32_t>(number)) return static_cast<std::int32_t>(number);
  return number;
}

template <class Old>
Old in_type_of(const Metadata& overrides, const std::string& key) {
  if constexpr (kIsInteger<Old>) {
    const Index number = overrides.integer(key).value_or(0);
    if (!std::in_range<Old>(number)) fail("{} is out of range for the key {}", number, key);
    return static_cast<Old>(number);
  } else if constexpr (std::is_floating_point_v<Old>) {
    return static_cast<Old>(overrides.real(key).value_or(0));
  } else if constexpr (std::is_same_v<Old, bool>) {
    return overrides.flag(key).value_or(false);
  } else if constexpr (std::is_same_v<Old, std::string>) {
    return overrides.text(key).value_or("");
  } else {
    fail("the key {} is an array", key);
  }
}

}  // namespace

Metadata parse_overrides(std::span<const std::string> texts) {
  Metadata overrides;
  for (const std::string_view text : texts) {
    with_context(fmt::format("--override-kv {:.100}", text), [&] {
      const std::size_t equals = text.find('=');
      const std::size_t colon = text.find(':', equals);
      if (equals == 0 || colon == std::string_view::npos) fail("the form is KEY=TYPE:VALUE");
      const std::string_view key = text.substr(0, equals);
      if (key == "general.alignment" || key.starts_with("split.")) {
        fail("that key describes the file's layout, and cannot be set");
      }
      overrides.set(
          key, parse_value(text.substr(equals + 1, colon - equals - 1), text.substr(colon + 1)));
    });
  }
  return overrides;
}

void apply_overrides(const Metadata& overrides, Metadata& metadata) {
  with_context("--override-kv", [&] {
    for (const Metadata::Entry& entry : overrides.entries()) {
      const auto convert = [&]<class Old>(const Old&) -> Metadata::Value {
        return in_type_of<Old>(overrides, entry.first);
      };
      const Metadata::Value* old = metadata.find(entry.first);
      metadata.set(entry.first, old == nullptr ? entry.second : std::visit(convert, *old));
    }
  });
}

}  // namespace bitmill
