#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace bitmill::jinja {
namespace {

// Where each character starts, and then the end.
std::vector<std::uint32_t> character_offsets(std::string_view text) {
  Budget::spend(text.size() / 8);
  std::vector<std::uint32_t> offsets = {0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + first_character(text.substr(offsets.back())).size);
  }
  return offsets;
}

std::string_view character_at(std::string_view text, const std::vector<std::uint32_t>& offsets,
                              Index i) {
  return text.substr(offsets[i], offsets[i + 1] - offsets[i]);
}

// Calls `take` with each position of a Python slice.
template <class Take>
void walk_slice(Index size, const Value& start, const Value& stop, const Value& step, Take take) {
  const Index stride = step.given() ? std::clamp(step.integer(), -size - 1, size + 1) : 1;
  if (stride == 0) fail("a slice's step is zero");
  const Index low = stride > 0 ? 0 : -1;
  const Index high = low + size;
  const auto bound = [&](const Value& value, Index otherwise) {
    if (!value.given()) return otherwise;
    return std::clamp(value.integer() + (value.integer() < 0 ? size : 0), low, high);
  };
  const Index end = bound(stop, stride > 0 ? high : low);
  for (Index i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    take(i);
  }
}

}  // namespace

Value::Value(std::string text) : kind_(Kind::kString) {
  check_string_size(text.size());
  Budget::spend(2 + text.size() / kBytesPerStep);
  object_ = std::make_shared<std::string>(std::move(text));
}

Value::Value(List items, bool is_tuple) : kind_(Kind::kList), is_tuple_(is_tuple) {
  check_list_size(items.size());
  for (const Value& item : items) contain(item);
  object_ = std::make_shared<List>(std::move(items));
}

Value::Value(Dict entries) : kind_(Kind::kDict) {
  for (const auto& [key, value] : entries) {
    contain(key);
    contain(value);
  }
  object_ = std::make_shared<Dict>(std::move(entries));
}

Value::Value(Function function)
    : kind_(Kind::kFunction), object_(std::make_shared<Function>(std::move(function))) {}

Value::Value(Namespace* space) : kind_(Kind::kNamespace), object_(std::shared_ptr<void>(), space) {}

Value Value::missing(const Value& name) {
  Value value;
  if (name.is(Kind::kString)) value.object_ = name.object_;
  return value;
}

// Comparing, printing and destroying a value all recurse.
void Value::contain(const Value& item) {
  Budget::spend(1);
  if (item.depth_ >= kDeepestNesting)
    fail("data nested deeper than the limit of {}", kDeepestNesting);
  if (item.depth_ >= depth_) depth_ = static_cast<std::int16_t>(item.depth_ + 1);
}

template <class T>
const T& Value::held(Kind kind, std::string_view name) const {
  if (!is(kind)) refuse(name);
  return *static_cast<const T*>(object_.get());
}

void Value::refuse(std::string_view wanted) const {
  if (!defined() && object_)
    fail("'{:.80}' is undefined", *static_cast<std::string*>(object_.get()));
  constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean",    "an integer", "a float",
      "a string",           "a list", "a dictionary", "a function", "a namespace"};
  fail("expected {}, not {}", wanted, kNames[static_cast<int>(kind_)]);
}

Index Value::integer() const {
  if (!is_whole()) refuse("an integer");
  return integer_;
}

double Value::real() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer_) : real_;
}

const std::string& Value::string() const {
  const auto& text = held<std::string>(Kind::kString, "a string");
  Budget::spend(text.size() / kBytesPerStep);
  return text;
}

const List& Value::list() const { return held<List>(Kind::kList, "a list"); }
const Dict& Value::dict() const { return held<Dict>(Kind::kDict, "a dictionary"); }
const Function& Value::function() const { return held<Function>(Kind::kFunction, "a function"); }

Namespace& Value::space() const {
  if (!is(Kind::kNamespace)) refuse("a namespace");
  return *static_cast<Namespace*>(object_.get());
}

bool Value::truthy() const {
  if (is_number()) return real() != 0;
  if (is(Kind::kString)) return !held<std::string>(Kind::kString, "").empty();
  return is(Kind::kList) || is(Kind::kDict) ? length(*this) > 0 : given();
}

bool operator==(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.integer_ == b.integer_;
  if (a.is_number() && b.is_number()) return a.real() == b.real();
  if (a.kind_ != b.kind_ || a.is_tuple_ != b.is_tuple_) return false;
  if (!a.given() || a.object_ == b.object_) return true;
  if (a.is(Kind::kString)) return a.string() == b.string();
  if (a.is(Kind::kList)) return a.list() == b.list();
  if (!a.is(Kind::kDict) || length(a) != length(b)) return false;
  return std::ranges::all_of(a.dict(), [&](const auto& entry) {
    const Value* other = find(b.dict(), entry.first);
    return other != nullptr && *other == entry.second;
  });
}

bool less(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is(Kind::kString)) return a.string() < b.string();
  if (a.is(Kind::kList)) {
    const auto [left, right] = std::ranges::mismatch(a.list(), b.list());
    return right != b.list().end() && (left == a.list().end() || less(*left, *right));
  }
  return a.is_whole() && b.is_whole() ? a.integer() < b.integer() : a.real() < b.real();
}

Value Arguments::get(std::size_t position, const char* name) const {
  if (position < positional.size()) return positional[position];
  const Value* value = named.empty() ? nullptr : find(named, name);
  return value != nullptr ? *value : Value();
}

const Value* find(const Dict& dict, const Value& key) {
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  return found != dict.end() ? &found->second : nullptr;
}

void assign(Dict& dict, const Value& key, Value value) {
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  if (found != dict.end()) {
    found->second = std::move(value);
  } else {
    dict.emplace_back(key, std::move(value));
  }
}

List iterate(const Value& value) {
  const Index size = length(value);
  check_list_size(size);
  Budget::spend(size);
  if (value.is(Kind::kList)) return value.list();
  List items;
  if (value.is(Kind::kDict)) {
    for (const auto& entry : value.dict()) items.push_back(entry.first);
  } else if (value.is(Kind::kString)) {
    const std::string& text = value.string();
    const auto offsets = character_offsets(text);
    for (Index i = 0; i < size; ++i) items.emplace_back(character_at(text, offsets, i));
  }
  return items;
}

Index length(const Value& value) {
  if (!value.defined()) return 0;
  if (value.is(Kind::kString)) return std::ssize(character_offsets(value.string())) - 1;
  return value.is(Kind::kDict) ? std::ssize(value.dict()) : std::ssize(value.list());
}

Value item_of(const Value& object, const Value& key) {
  if (!object.defined()) object.refuse("something to look into");
  if (object.is(Kind::kDict) || object.is(Kind::kNamespace)) {
    const Value* value = find(object.is(Kind::kDict) ? object.dict() : object.space().entries, key);
    if (value != nullptr) return *value;
  } else if (key.is_whole() && (object.is(Kind::kList) || object.is(Kind::kString))) {
    const Index size = length(object);
    const Index i = key.integer() + (key.integer() < 0 ? size : 0);
    if (i >= 0 && i < size)
      return object.is(Kind::kList) ? object.list()[i] : slice_of(object, i, i + 1, {});
  }
  return Value::missing(key);
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.is(Kind::kString)) {
    const std::string& text = object.string();
    const auto offsets = character_offsets(text);
    std::string part;
    walk_slice(std::ssize(offsets) - 1, start, stop, step,
               [&](Index i) { part += character_at(text, offsets, i); });
    return part;
  }
  const List& items = object.list();
  List part;
  walk_slice(std::ssize(items), start, stop, step, [&](Index i) { part.push_back(items[i]); });
  return Value(std::move(part), object.is_tuple());
}

}  // namespace bitmill::jinja
