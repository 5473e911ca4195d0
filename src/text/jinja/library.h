#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// What a template can do to a value. A name that is not known is an Error only once it is reached.
namespace bitmill::jinja {

inline constexpr std::size_t kNowhere = std::string_view::npos;

// Arithmetic, `~`, comparisons, `in` and `not in`.
Value apply_operator(std::string_view name, const Value& left, const Value& right);
// `value | name(arguments)`.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
// `value is name(arguments)`.
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
// `value.name(arguments)`; nothing if this kind of value has no such method.
std::optional<Value> call_method(std::string_view name, const Value& value,
                                 const Arguments& arguments);

// The global functions `range` and `dict`.
Value make_range(const Arguments& arguments);
Dict make_dict(const Arguments& arguments);

// Python's whitespace, which has four more separators than Unicode's.
bool is_python_space(char32_t code);
// Like text.find(part, from), but in linear time.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);

}  // namespace bitmill::jinja
