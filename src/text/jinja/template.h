#pragma once

#include <string>
#include <string_view>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

// The part of Jinja that chat templates use, set up as in transformers. Errors start with a line.
namespace bitmill::jinja {

Node parse(std::string_view source);

// `range`, `dict` and `namespace` are built in; other functions come with the variables.
std::string render(const Node& root, Dict variables);

}  // namespace bitmill::jinja
