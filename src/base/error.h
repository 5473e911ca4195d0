#pragma once

#include <bitmill/error.h>
#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace bitmill {

// For bad input. Bugs use assert.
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
