#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace bitmill {

// Something that the user can put right: a bad file, option or environment. Bugs use assert.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The input is sound, but the disk is full or the user has interrupted. Unfinished work is kept.
class Setback : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

// Runs `action`, and puts `context` (a file or tensor name) in front of any Error from it.
template <class Action>
decltype(auto) with_context(std::string_view context, Action&& action) {
  try {
    return action();
  } catch (const Setback&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

}  // namespace bitmill
