#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/library.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace bitmill::jinja {
namespace {

// For the filters that are a method of the value's text.
Value text_method(std::string_view name, const Value& value, const Arguments& arguments = {}) {
  return call_method(name, to_text(value), arguments).value_or(Value());
}

// An `attribute` argument: absent, an index, or a path such as "function.name".
Value attribute_of(Value value, const Value& path) {
  if (!path.is(Kind::kString)) return path.given() ? item_of(value, path) : value;
  for (const Value& part : iterate(text_method("split", path, {{"."}, {}}))) {
    value = item_of(value, apply_filter("int", part, {{part}, {}}));
  }
  return value;
}

Arguments after(const Arguments& arguments, Index count) {
  const List& all = arguments.positional;
  Budget::spend(all.size() + arguments.named.size());
  return {{all.begin() + std::min(count, std::ssize(all)), all.end()}, arguments.named};
}

// Pairs of what an item is compared by, and the item.
Dict keyed(const Value& items, const Value& case_sensitive, const Value& attribute) {
  Dict pairs;
  for (const Value& item : iterate(items)) {
    const Value key = attribute_of(item, attribute);
    const bool folds = key.is(Kind::kString) && !case_sensitive.truthy();
    pairs.emplace_back(folds ? text_method("lower", key) : key, item);
  }
  return pairs;
}

Value items_in(const Dict& pairs) {
  List items;
  for (const auto& pair : pairs) items.push_back(pair.second);
  return Value(std::move(items));
}

Value sorted(Dict pairs, bool reverse) {
  if (reverse) std::ranges::reverse(pairs);
  std::ranges::stable_sort(pairs, less, &Dict::value_type::first);
  if (reverse) std::ranges::reverse(pairs);
  return items_in(pairs);
}

Value unique(const Dict& pairs) {
  Dict firsts;
  for (const auto& pair : pairs) {
    if (find(firsts, pair.first) == nullptr) firsts.push_back(pair);
  }
  return items_in(firsts);
}

// select, reject, selectattr and rejectattr.
Value select(std::string_view name, const Value& value, const Arguments& arguments) {
  const Index skipped = name.ends_with("attr") ? 1 : 0;
  const Value attribute = skipped > 0 ? arguments.get(0, "attribute") : Value();
  const Value test = arguments.get(skipped, "test");
  const Arguments rest = after(arguments, skipped + 1);
  List kept;
  for (const Value& item : value.truthy() ? iterate(value) : List()) {
    const Value subject = attribute_of(item, attribute);
    const bool passes =
        test.defined() ? apply_test(test.string(), subject, rest) : subject.truthy();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return Value(std::move(kept));
}

Value pluck(const Value& value, const Value& attribute, const Value& otherwise = {}) {
  List items = iterate(value);
  for (Value& item : items) {
    item = attribute_of(item, attribute);
    if (!item.defined() && otherwise.given()) item = otherwise;
  }
  return Value(std::move(items));
}

Value map(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return Value(List());
  if (arguments.positional.empty())
    return pluck(value, arguments.get(0, "attribute"), arguments.get(1, "default"));
  const std::string& filter = arguments.positional[0].string();
  if (filter == "map") fail("map of map is not supported");
  const Arguments rest = after(arguments, 1);
  List items = iterate(value);
  for (Value& item : items) item = apply_filter(filter, item, rest);
  return Value(std::move(items));
}

Value sum(const Value& value, const Arguments& arguments) {
  Value total = arguments.get(1, "start");
  if (!total.defined()) total = 0;
  for (const Value& item : iterate(pluck(value, arguments.get(0, "attribute")))) {
    total = apply_operator("+", total, item);
  }
  return total;
}

std::optional<Value> list_filter(std::string_view name, const Value& value,
                                 const Arguments& arguments) {
  if (name == "length" || name == "count") return length(value);
  if (name == "list") return Value(iterate(value));
  if (name == "first" || name == "last") {
    return item_of(value.is(Kind::kString) || value.is(Kind::kList) ? value : Value(iterate(value)),
                   name == "first" ? 0 : -1);
  }
  if (name == "reverse")
    return slice_of(value.is(Kind::kString) ? value : Value(iterate(value)), {}, {}, -1);
  if (name == "items")
    return value.defined() ? call_method(name, Value(value.dict()), {}) : Value(List());
  if (name == "join") {
    return text_method(name, arguments.get(0, "d"),
                       {{pluck(value, arguments.get(1, "attribute"))}, {}});
  }
  if (name == "map") return map(value, arguments);
  if (name == "sum") return sum(value, arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return select(name, value, arguments);
  }
  if (name == "sort") {
    return sorted(keyed(value, arguments.get(1, "case_sensitive"), arguments.get(2, "attribute")),
                  arguments.get(0, "reverse").truthy());
  }
  if (name == "dictsort") {
    const Index part = arguments.get(1, "by") == "value" ? 1 : 0;
    return sorted(keyed(apply_filter("items", value, {}), arguments.get(0, "case_sensitive"), part),
                  arguments.get(2, "reverse").truthy());
  }
  if (name == "unique" || name == "min" || name == "max") {
    Dict pairs = keyed(value, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
    return name == "unique" ? unique(pairs) : item_of(sorted(std::move(pairs), name == "max"), 0);
  }
  return std::nullopt;
}

std::optional<double> to_number(const Value& value) {
  if (value.is_number() || !value.defined()) return value.real();
  if (!value.is(Kind::kString)) return std::nullopt;
  const std::string text = text_method("strip", value).string();
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<Value> number_filter(std::string_view name, const Value& value,
                                   const Arguments& arguments) {
  if (name == "abs") return value.real() < 0 ? apply_operator("-", 0, value) : value;
  if (name == "round") {
    const Value places = arguments.get(0, "precision");
    const Value method = arguments.get(1, "method");
    const double scale = std::pow(10.0, places.given() ? places.real() : 0.0);
    if (method == "floor") return std::floor(value.real() * scale) / scale;
    if (method == "ceil") return std::ceil(value.real() * scale) / scale;
    return value.is_whole() ? value : std::nearbyint(value.real() * scale) / scale;
  }
  if (name != "int" && name != "float") return std::nullopt;
  const auto number = to_number(value);
  if (number && name == "float") return *number;
  if (number && std::fabs(*number) < 0x1p53) return static_cast<Index>(*number);
  Value otherwise = arguments.get(0, "default");
  if (otherwise.defined()) return otherwise;
  return name == "int" ? Value(0) : Value(0.0);
}

Value indent(const Value& value, const Arguments& arguments) {
  const Value width = arguments.get(0, "width");
  const std::string margin = indentation(width.defined() ? width : 4);
  const List lines = iterate(text_method("splitlines", value.string() + '\n'));
  const bool blank_too = arguments.get(2, "blank").truthy();
  std::string text = arguments.get(1, "first").truthy() ? margin : "";
  for (const Value& line : lines) {
    if (&line != lines.data()) {
      append(text, "\n");
      if (blank_too || line.truthy()) append(text, margin);
    }
    append(text, line.string());
  }
  return text;
}

Value escape_html(Value text) {
  static constexpr std::pair<const char*, const char*> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  for (const auto& [from, to] : kEntities) text = text_method("replace", text, {{from, to}, {}});
  return text;
}

std::optional<Value> text_filter(std::string_view name, const Value& value,
                                 const Arguments& arguments) {
  if (name == "string" || name == "safe") return to_text(value);
  if (name == "trim") return text_method("strip", value, {{arguments.get(0, "chars")}, {}});
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize")
    return text_method(name, value);
  if (name == "replace") {
    return text_method(name, value,
                       {{to_text(arguments.get(0, "old")), to_text(arguments.get(1, "new")),
                         arguments.get(2, "count")},
                        {}});
  }
  if (name == "format")
    return apply_operator("%", to_text(value), Value(arguments.positional, true));
  if (name == "indent") return indent(value, arguments);
  if (name == "escape" || name == "e") return escape_html(value);
  if (name == "tojson") return to_json(value, arguments);
  return std::nullopt;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  Budget::spend(1);
  if (name == "default" || name == "d") {
    if (arguments.get(1, "boolean").truthy() ? value.truthy() : value.defined()) return value;
    const Value otherwise = arguments.get(0, "default_value");
    return otherwise.defined() || !arguments.positional.empty() ? otherwise : "";
  }
  for (const auto family : {text_filter, list_filter, number_filter}) {
    if (auto result = family(name, value, arguments)) return std::move(*result);
  }
  fail("the filter '{:.80}' is not supported", name);
}

}  // namespace bitmill::jinja
