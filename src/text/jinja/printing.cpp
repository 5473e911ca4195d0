#include "text/jinja/printing.h"

#include <algorithm>
#include <optional>

#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace bitmill::jinja {
namespace {

std::string number_text(const Value& number) {
  if (number.is_whole()) return std::to_string(number.integer());
  const std::string text = fmt::format("{}", number.real());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Between quotes, with the `short_escapes` as `letters` and whatever else `escape` wants changed.
template <class Escape>
void write_quoted(std::string_view text, char quote, std::string_view short_escapes,
                  std::string_view letters, const Escape& escape, std::string& out) {
  std::string quoted(1, quote);
  while (!text.empty()) {
    const Character next = first_character(text);
    if (text[0] == quote || text[0] == '\\') quoted += '\\';
    if (const auto at = short_escapes.find(text[0]); at != std::string_view::npos) {
      quoted += {'\\', letters[at]};
    } else if (const std::string code = next.code == kStrayByte ? "" : escape(next.code);
               !code.empty()) {
      Budget::spend(1);
      quoted += code;
    } else {
      quoted += text.substr(0, next.size);
    }
    text.remove_prefix(next.size);
  }
  append(out, quoted + quote);
}

void write_python_string(std::string_view text, std::string& out) {
  const auto has = [&](char c) { return text.contains(c); };
  const auto escape = [](std::uint32_t code) -> std::string {
    const bool control = code < 0x20 || (code >= 0x7F && code <= 0xA0);
    if (control) return fmt::format("\\x{:02x}", code);
    return code != ' ' && is_space(code) ? fmt::format("\\u{:04x}", code) : "";
  };
  write_quoted(text, has('\'') && !has('"') ? '"' : '\'', "\n\r\t", "nrt", escape, out);
}

void write_python(const Value& value, std::string& out) {
  const char* separator = "";
  switch (value.kind()) {
    case Kind::kUndefined:
      return append(out, "Undefined");
    case Kind::kNone:
      return append(out, "None");
    case Kind::kBool:
      return append(out, value.truthy() ? "True" : "False");
    case Kind::kInteger:
    case Kind::kFloat:
      return append(out, number_text(value));
    case Kind::kString:
      return write_python_string(value.string(), out);
    case Kind::kList:
      append(out, value.is_tuple() ? "(" : "[");
      for (const Value& item : value.list()) {
        append(out, std::exchange(separator, ", "));
        write_python(item, out);
      }
      if (!value.is_tuple()) return append(out, "]");
      return append(out, length(value) == 1 ? ",)" : ")");
    case Kind::kDict:
      append(out, "{");
      for (const auto& [key, item] : value.dict()) {
        append(out, std::exchange(separator, ", "));
        write_python(key, out);
        append(out, ": ");
        write_python(item, out);
      }
      return append(out, "}");
    default:
      value.refuse("something to print");
  }
}

struct JsonWriter {
  bool ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
  std::string out;

  void write(const Value& value, int level) {
    if (value.is(Kind::kNone)) return append(out, "null");
    if (value.is(Kind::kBool)) return append(out, value.truthy() ? "true" : "false");
    if (value.is_number()) return append(out, number_text(value));
    if (value.is(Kind::kString)) return write_string(value.string());
    if (value.is(Kind::kList)) {
      return write_items("[]", value.list(), level,
                         [&](const Value& item) { write(item, level + 1); });
    }
    Dict entries = value.dict();
    if (sort_keys) std::ranges::stable_sort(entries, less, &Dict::value_type::first);
    write_items("{}", entries, level, [&](const auto& entry) {
      write_string(to_text(entry.first));
      append(out, colon);
      write(entry.second, level + 1);
    });
  }

  template <class Items, class WriteItem>
  void write_items(std::string_view brackets, const Items& items, int level, WriteItem write_item) {
    append(out, brackets.substr(0, 1));
    for (const auto& item : items) {
      if (&item != items.data()) append(out, comma);
      start_line(level + 1);
      write_item(item);
    }
    if (!items.empty()) start_line(level);
    append(out, brackets.substr(1));
  }

  void start_line(int level) {
    if (!indent) return;
    append(out, "\n");
    for (int i = 0; i < level; ++i) append(out, *indent);
  }

  void write_string(std::string_view text) {
    const auto escape = [&](std::uint32_t code) -> std::string {
      if (code >= 0x20 && (code < 0x7F || !ascii)) return "";
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    };
    write_quoted(text, '"', "\n\r\t\b\f", "nrtbf", escape, out);
  }
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is(Kind::kString)) return value.string();
  std::string text;
  if (value.defined()) write_python(value, text);
  return text;
}

Value to_json(const Value& value, const Arguments& arguments) {
  JsonWriter writer;
  writer.ascii = arguments.get(0, "ensure_ascii").truthy();
  writer.sort_keys = arguments.get(3, "sort_keys").truthy();
  if (const Value indent = arguments.get(1, "indent"); indent.given()) {
    writer.indent = indentation(indent);
    writer.comma = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); separators.given()) {
    writer.comma = item_of(separators, 0).string();
    writer.colon = item_of(separators, 1).string();
  }
  writer.write(value, 0);
  return std::move(writer.out);
}

std::string indentation(const Value& width) {
  if (width.is(Kind::kString)) return width.string();
  const std::size_t size = std::max<Index>(width.integer(), 0);
  check_string_size(size);
  Budget::spend(size / kBytesPerStep);
  std::string spaces(size, ' ');
  return spaces;
}

}  // namespace bitmill::jinja
