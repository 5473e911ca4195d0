#include <algorithm>
#include <cmath>

#include "text/jinja/library.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace bitmill::jinja {
namespace {

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::kString))
    return find_text(container.string(), item.string()) != std::string_view::npos;
  if (container.is(Kind::kDict)) return find(container.dict(), item) != nullptr;
  return container.defined() && std::ranges::find(container.list(), item) != container.list().end();
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is(Kind::kString)) return left.string() + right.string();
  List items = left.list();
  items.insert(items.end(), right.list().begin(), right.list().end());
  return Value(std::move(items), left.is_tuple());
}

Value repeat(const Value& value, Index count) {
  // By doubling, so that the limits on size are met long before memory runs out.
  if (count <= 0) return slice_of(value, 0, 0, {});
  const Value half = repeat(value, count / 2);
  const Value twice = concatenate(half, half);
  return count % 2 == 0 ? twice : concatenate(twice, value);
}

// Python's integers have no limit. Ours stop where a double would round them.
Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  constexpr double kLargestInteger = 0x1p53;
  const double a = left.real();
  const double b = right.real();
  bool whole = left.is_whole() && right.is_whole();
  double result = 0;
  if (name == "+" || name == "-") {
    result = name == "+" ? a + b : a - b;
  } else if (name == "*") {
    result = a * b;
  } else if (name == "**") {
    result = std::pow(a, b);
    whole = whole && b >= 0;
  } else if (b == 0) {
    fail("division by zero");
  } else if (name == "/") {
    return a / b;
  } else {
    double rest = std::fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
    result = name == "%" ? rest : std::round((a - rest) / b);
  }
  if (!whole) return result;
  if (std::max({std::fabs(a), std::fabs(b), std::fabs(result)}) >= kLargestInteger) {
    fail("an integer over the limit of 2**53");
  }
  return static_cast<Index>(result);
}

// `"%s: %d" % values`, without widths.
Value interpolate(std::string_view pattern, const Value& values) {
  const List items = values.is_tuple() ? values.list() : List{values};
  auto next = items.begin();
  std::string result;
  for (auto at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    const auto field = pattern.substr(at, 2);
    append(result, pattern.substr(0, at));
    pattern.remove_prefix(at + field.size());
    if (field == "%%") {
      append(result, "%");
      continue;
    }
    if (field != "%s" && field != "%d") fail("the format '{}' is not supported", field);
    if (next == items.end()) fail("too few values for the format");
    append(result, to_text(field == "%d" ? apply_filter("int", *next, {}) : *next));
    ++next;
  }
  append(result, pattern);
  return result;
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==") return left == right;
  if (name == "!=") return left != right;
  if (name == "<") return less(left, right);
  if (name == ">") return less(right, left);
  if (name == "<=") return less(left, right) || left == right;
  if (name == ">=") return !less(left, right);
  if (name == "in") return contains(right, left);
  if (name == "not in") return !contains(right, left);
  if (name == "~") return to_text(left) + to_text(right);
  const auto is_sequence = [](const Value& value) {
    return value.is(Kind::kString) || value.is(Kind::kList);
  };
  if (name == "+" && is_sequence(left)) return concatenate(left, right);
  if (name == "*" && is_sequence(left)) return repeat(left, right.integer());
  if (name == "*" && is_sequence(right)) return repeat(right, left.integer());
  if (name == "%" && left.is(Kind::kString)) return interpolate(left.string(), right);
  return arithmetic(name, left, right);
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "defined") return value.defined();
  if (name == "undefined") return !value.defined();
  if (name == "none") return value.is(Kind::kNone);
  if (name == "boolean") return value.is(Kind::kBool);
  if (name == "true" || name == "false")
    return value.is(Kind::kBool) && value.truthy() == (name == "true");
  if (name == "integer") return value.is(Kind::kInteger);
  if (name == "float") return value.is(Kind::kFloat);
  if (name == "number") return value.is_number();
  if (name == "string") return value.is(Kind::kString);
  if (name == "mapping") return value.is(Kind::kDict);
  if (name == "callable") return value.is(Kind::kFunction);
  if (name == "iterable" || name == "sequence") {
    return !value.defined() || value.is(Kind::kString) || value.is(Kind::kList) ||
           value.is(Kind::kDict);
  }
  if (name == "even" || name == "odd") return arithmetic("%", value, 2) == (name == "odd");
  if (name == "lower" || name == "upper") {
    return apply_filter(name, value, {}) == value &&
           apply_filter("lower", value, {}) != apply_filter("upper", value, {});
  }
  const Value other = arguments.get(0, "other");
  if (name == "divisibleby") return !arithmetic("%", value, other).truthy();
  if (name == "sameas") return value.kind() == other.kind() && value == other;
  static constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  for (const auto& [word, sign] : kComparisons) {
    if (name == word || name == sign) return apply_operator(sign, value, other).truthy();
  }
  fail("the test '{:.80}' is not supported", name);
}

Value make_range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const Value stop = arguments.get(has_start ? 1 : 0, "stop").integer();
  const Value step = arguments.positional.size() > 2 ? arguments.positional[2].integer() : 1;
  if (!step.truthy()) fail("a range's step is zero");
  List items;
  for (Value i = has_start ? arguments.positional[0].integer() : 0;
       step.integer() > 0 ? less(i, stop) : less(stop, i); i = arithmetic("+", i, step)) {
    items.push_back(i);
    check_list_size(items.size());
  }
  return Value(std::move(items));
}

Dict make_dict(const Arguments& arguments) {
  Dict entries;
  for (const Value& source : arguments.positional) {
    for (const Value& item : iterate(source)) {
      const bool is_key = source.is(Kind::kDict);
      assign(entries, is_key ? item : item_of(item, 0),
             is_key ? item_of(source, item) : item_of(item, 1));
    }
  }
  for (const auto& [key, value] : arguments.named) assign(entries, key, value);
  return entries;
}

}  // namespace bitmill::jinja
