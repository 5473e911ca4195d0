#pragma once

#include <string>

#include "text/jinja/value.h"

namespace bitmill::jinja {

// Python's str(), except that an undefined value is empty.
std::string to_text(const Value& value);

// Python's json.dumps(), with the arguments of transformers' `tojson`.
Value to_json(const Value& value, const Arguments& arguments);

// An `indent` argument: a string, or a number of spaces.
std::string indentation(const Value& width);

}  // namespace bitmill::jinja
