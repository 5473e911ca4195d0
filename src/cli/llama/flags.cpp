#include "cli/llama/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/parallel.h"

namespace bitmill::cli::llama {
namespace {

// A negative number is a value.
bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && (word[1] < '0' || word[1] > '9');
}

}  // namespace

void Flags::add(std::string_view names, std::string_view value, std::string_view help, Take take) {
  flags_.push_back({split_words(names), value.empty() ? Value::kNone : Value::kRequired,
                    std::move(take),
                    fmt::format("  {:<33} {}\n", fmt::format("{} {}", names, value), help)});
}

void Flags::add_switch(std::string_view names, std::string_view help, bool& target, bool state) {
  add(names, "", help, [&target, state](const std::string&) { target = state; });
}

void Flags::ignore_switches(std::string_view names) {
  flags_.push_back({split_words(names), Value::kNone});
}

void Flags::ignore_with_value(std::string_view names) {
  flags_.push_back({split_words(names), Value::kRequired});
}

void Flags::ignore_with_optional_value(std::string_view names) {
  flags_.push_back({split_words(names), Value::kOptional});
}

void Flags::accept_only(std::string_view names, const std::string& value) {
  flags_.push_back({split_words(names), Value::kRequired, [value](const std::string& given) {
                      if (given != value) fail("bitmill cannot honour any value but {}", value);
                    }});
}

const Flags::Flag& Flags::find(std::string name) const {
  if (name.starts_with("--")) std::ranges::replace(name, '_', '-');
  for (const Flag& flag : flags_) {
    if (std::ranges::find(flag.names, name) != flag.names.end()) return flag;
  }
  fail("{}: bitmill cannot honour this flag; --help lists those that it takes", name);
}

std::optional<std::vector<std::string>> Flags::parse(Arguments arguments) const {
  std::vector<std::string> others;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word == "-h" || word == "--help" || word == "--usage") {
      print_help();
      return std::nullopt;
    }
    if (word == "--version") {
      fmt::print("bitmill " BITMILL_VERSION "\n");
      return std::nullopt;
    }
    if (!is_flag(word)) {
      others.push_back(word);
      continue;
    }
    const Flag& flag = find(word);
    const bool is_last = i + 1 == arguments.size();
    if (flag.value == Value::kRequired && is_last) fail("{}: needs a value", word);
    const bool has_value =
        flag.value == Value::kRequired ||
        (flag.value == Value::kOptional && !is_last && !is_flag(arguments[i + 1]));
    const std::string value = has_value ? arguments[++i] : "";
    if (flag.take) with_context(word, [&] { flag.take(value); });
  }
  return others;
}

void Flags::print_help() const {
  constexpr std::size_t kWidth = 100;
  fmt::print("{}\n\n", usage_);
  std::string ignored;
  std::size_t line_start = 0;
  for (const Flag& flag : flags_) {
    fmt::print("{}", flag.help);
    if (flag.take) continue;
    for (const std::string& name : flag.names) {
      if (ignored.empty() || ignored.size() - line_start + name.size() >= kWidth) {
        line_start = ignored.size();
        ignored += "\n ";
      }
      ignored.append(" ").append(name);
    }
  }
  fmt::print("\nAccepted, with no effect on the result:{}\n", ignored);
}

Index parse_integer(const std::string& text, Index lowest) {
  std::int32_t number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc() || end != last) fail("'{}' is not a whole number of 32 bits", text);
  if (number < lowest) fail("{} is less than {}", number, lowest);
  return number;
}

void set_threads(const std::string& count) {
  set_thread_count(std::clamp(static_cast<int>(parse_integer(count, INT32_MIN)), 0, kMostThreads));
}

std::vector<std::string> split_words(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace bitmill::cli::llama
