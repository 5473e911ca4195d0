#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "text/jinja/library.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace bitmill::jinja {
namespace {

Value strip(std::string_view name, std::string_view text, const Value& characters) {
  std::unordered_set<char32_t> set;
  if (characters.given()) {
    for (const Value& one : iterate(characters.string()))
      set.insert(first_character(one.string()).code);
  }
  const auto drops = [&](char32_t code) {
    return characters.given() ? set.contains(code) : is_python_space(code);
  };
  if (name != "rstrip") text = trim_start(text, drops);
  if (name != "lstrip") text = trim_end(text, drops);
  return text;
}

List split(std::string_view text, const Value& separator, const Value& most_cuts) {
  const Index limit = most_cuts.given() ? most_cuts.integer() : -1;
  const std::string_view mark = separator.given() ? separator.string() : std::string_view();
  if (separator.given() && mark.empty()) fail("the separator is empty");
  List parts;
  while (true) {
    check_list_size(parts.size());
    std::size_t end = kNowhere;
    if (mark.empty()) {
      text = trim_start(text, is_python_space);
      if (text.empty()) return parts;
      end = text.size() - trim_start(text, [](char32_t c) { return !is_python_space(c); }).size();
    } else {
      end = find_text(text, mark);
    }
    if (end == kNowhere || std::ssize(parts) == limit) break;
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + mark.size());
  }
  parts.emplace_back(text);
  return parts;
}

List split_from_end(const Value& text, const Value& separator, const Value& most_cuts) {
  const auto reversed = [](const Value& value) {
    return value.given() ? slice_of(value, {}, {}, -1) : value;
  };
  List parts = split(reversed(text).string(), reversed(separator), most_cuts);
  std::ranges::transform(parts, parts.begin(), reversed);
  std::ranges::reverse(parts);
  return parts;
}

List split_lines(std::string_view text) {
  List lines = split(replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n"), "\n", {});
  if (!lines.back().truthy()) lines.pop_back();
  return lines;
}

Value join(std::string_view separator, const List& items) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, separator);
    append(text, to_text(item));
  }
  return text;
}

Value replace(std::string_view text, std::string_view from, std::string_view to,
              const Value& count) {
  if (from.empty()) fail("replacing the empty string is not supported");
  const Index limit = count.given() ? count.integer() : -1;
  std::string result;
  for (Index done = 0; done != limit; ++done) {
    const std::size_t at = find_text(text, from);
    if (at == kNowhere) break;
    append(result, text.substr(0, at));
    append(result, to);
    text.remove_prefix(at + from.size());
  }
  append(result, text);
  return result;
}

Value change_case(std::string_view name, std::string_view text) {
  Budget::spend(text.size() / 4);
  std::string result;
  bool capital = name != "lower";
  while (!text.empty()) {
    const Character next = first_character(text);
    if (next.code == kStrayByte) {
      result += text[0];
    } else {
      result += to_utf8(capital ? to_upper(next.code) : to_lower(next.code));
    }
    if (name == "capitalize") capital = false;
    if (name == "title") capital = to_upper(next.code) == to_lower(next.code);
    text.remove_prefix(next.size);
  }
  return result;
}

// Fields are `{}`, `{0}` or `{name}`.
Value format(std::string_view pattern, const Arguments& arguments) {
  std::string result;
  Index next = 0;
  for (auto at = pattern.find_first_of("{}"); at != kNowhere; at = pattern.find_first_of("{}")) {
    append(result, pattern.substr(0, at));
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      append(result, pattern.substr(0, 1));
      pattern.remove_prefix(2);
      continue;
    }
    const std::size_t end = pattern.find('}');
    if (end == 0 || end == kNowhere) fail("a format has an unmatched brace");
    const std::string field(pattern.substr(1, end - 1));
    const Index position =
        field.empty() ? next++ : apply_filter("int", field, {{-1}, {}}).integer();
    const Value value = arguments.get(position, field.c_str());
    if (!value.defined()) fail("no value for the format field '{{{:.80}}}'", field);
    append(result, to_text(value));
    pattern.remove_prefix(end + 1);
  }
  append(result, pattern);
  return result;
}

std::optional<Value> string_method(std::string_view name, const Value& value,
                                   const Arguments& arguments) {
  const std::string_view text = value.string();
  const Value first = arguments.get(0, "sep");
  const Value second = arguments.get(1, "maxsplit");
  if (name == "strip" || name == "lstrip" || name == "rstrip") return strip(name, text, first);
  if (name == "split") return Value(split(text, first, second));
  if (name == "rsplit") return Value(split_from_end(value, first, second));
  if (name == "splitlines") return Value(split_lines(text));
  if (name == "join") return join(text, iterate(first));
  if (name == "replace")
    return replace(text, first.string(), second.string(), arguments.get(2, "count"));
  if (name == "format") return format(text, arguments);
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize")
    return change_case(name, text);
  if (name == "startswith" || name == "endswith") {
    return std::ranges::any_of(first.is(Kind::kList) ? iterate(first) : List{first},
                               [&](const Value& part) {
                                 return name == "startswith" ? text.starts_with(part.string())
                                                             : text.ends_with(part.string());
                               });
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const std::string& part = first.string();
    if (name == "removeprefix") return text.starts_with(part) ? text.substr(part.size()) : text;
    return text.ends_with(part) ? text.substr(0, text.size() - part.size()) : text;
  }
  if (name == "count") return split(text, first.string(), {}).size() - 1;
  if (name == "find") {
    const std::size_t from = text.size() - slice_of(value, second, {}, {}).string().size();
    const std::size_t at = find_text(text, first.string(), from);
    return at == kNowhere ? -1 : length(text.substr(0, at));
  }
  if (name == "isdigit") return !text.empty() && text.find_first_not_of("0123456789") == kNowhere;
  if (name == "isspace") return !text.empty() && trim_start(text, is_python_space).empty();
  return std::nullopt;
}

std::optional<Value> dict_method(std::string_view name, const Dict& dict,
                                 const Arguments& arguments) {
  if (name == "get") {
    const Value* value = find(dict, arguments.get(0, "key"));
    if (value != nullptr) return *value;
    return arguments.positional.size() > 1 ? arguments.positional[1] : nullptr;
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  List items;
  for (const auto& [key, value] : dict) {
    items.push_back(name == "keys"     ? key
                    : name == "values" ? value
                                       : Value(List{key, value}, true));
  }
  return Value(std::move(items));
}

}  // namespace

std::optional<Value> call_method(std::string_view name, const Value& value,
                                 const Arguments& arguments) {
  if (value.is(Kind::kString)) return string_method(name, value, arguments);
  if (value.is(Kind::kDict)) return dict_method(name, value.dict(), arguments);
  return std::nullopt;
}

bool is_python_space(char32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : kNowhere;
}

}  // namespace bitmill::jinja
