#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/numbers.h"

namespace bitmill::jinja {

class Value;
struct Arguments;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // In the order of insertion.
using Function = std::function<Value(const Arguments&)>;

// The one thing that a template can change. The evaluator owns it, so cycles neither leak nor nest.
struct Namespace;

// A Python value, immutable and cheap to copy.
class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kFunction,
    kNamespace
  };

  Value() = default;
  Value(std::nullptr_t) : kind_(Kind::kNone) {}
  template <std::integral T>
  Value(T number)
      : kind_(std::same_as<T, bool> ? Kind::kBool : Kind::kInteger),
        integer_(static_cast<Index>(number)) {}
  Value(double number) : kind_(Kind::kFloat), real_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  explicit Value(List items, bool is_tuple = false);
  explicit Value(Dict entries);
  explicit Value(Function function);
  explicit Value(Namespace* space);
  // An undefined value that remembers, for messages, the name that was looked up.
  static Value missing(const Value& name);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool defined() const { return !is(Kind::kUndefined); }
  // False for an argument that was left out or given as none.
  bool given() const { return defined() && !is(Kind::kNone); }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_whole() || is(Kind::kFloat); }
  bool is_tuple() const { return is_tuple_; }
  bool truthy() const;

  // Each is an Error for another kind of value.
  Index integer() const;
  double real() const;
  const std::string& string() const;
  const List& list() const;
  const Dict& dict() const;
  const Function& function() const;
  Namespace& space() const;
  [[noreturn]] void refuse(std::string_view wanted) const;

  friend bool operator==(const Value& a, const Value& b);

 private:
  template <class T>
  const T& held(Kind kind, std::string_view name) const;
  void contain(const Value& item);

  Kind kind_ = Kind::kUndefined;
  bool is_tuple_ = false;
  std::int16_t depth_ = 0;
  Index integer_ = 0;
  double real_ = 0;
  std::shared_ptr<void> object_;
};

using Kind = Value::Kind;

struct Namespace {
  Dict entries;
};

struct Arguments {
  List positional;
  Dict named;

  // Undefined if it was given neither at this position nor by this name.
  Value get(std::size_t position, const char* name) const;
};

const Value* find(const Dict& dict, const Value& key);
void assign(Dict& dict, const Value& key, Value value);
bool less(const Value& a, const Value& b);

// What a `for` goes over: a list's items, a dictionary's keys, a string's characters.
List iterate(const Value& value);
Index length(const Value& value);
// `object[key]` and `object.key`.
Value item_of(const Value& object, const Value& key);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace bitmill::jinja
