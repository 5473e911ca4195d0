#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace bitmill::jinja {

struct Lexeme {
  enum class Type { kText, kName, kString, kNumber, kSign, kEnd };  // `{{` and `%}` are signs.

  Type type;
  std::string text;
  int line;
};

// With Jinja's trim_blocks and lstrip_blocks. The last lexeme is a kEnd.
std::vector<Lexeme> lex(std::string_view source);

// Runs `action`, and puts the line that it had come to in front of any Error from it.
template <class Action>
decltype(auto) with_line(const int& line, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("line {}: {}", line, error.what());
  }
}

}  // namespace bitmill::jinja
