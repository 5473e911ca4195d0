#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "cli/llama/tools.h"

namespace bitmill::cli::llama {

// A command line in llama.cpp's manner, whose long flags may have a single dash. `names` are
// always separated by spaces. A flag that is not in the table is an Error.
class Flags {
 public:
  using Take = std::function<void(const std::string&)>;

  explicit Flags(std::string usage) : usage_(std::move(usage)) {}

  void add(std::string_view names, std::string_view value, std::string_view help, Take take);
  void add_switch(std::string_view names, std::string_view help, bool& target, bool state = true);

  // Flags that cannot change the result.
  void ignore_switches(std::string_view names);
  void ignore_with_value(std::string_view names);
  // The same, for one whose value is a later addition.
  void ignore_with_optional_value(std::string_view names);
  // Flags that can, and whose default is all that bitmill does.
  void accept_only(std::string_view names, const std::string& value);

  // Returns the arguments that are no flags; nothing if it has printed the help or the version.
  std::optional<std::vector<std::string>> parse(Arguments arguments) const;

 private:
  enum class Value { kNone, kOptional, kRequired };
  struct Flag {
    std::vector<std::string> names;
    Value value;
    Take take{};
    std::string help{};  // A whole line; empty for a flag that has no effect.
  };

  const Flag& find(std::string name) const;
  void print_help() const;

  std::string usage_;
  std::vector<Flag> flags_;
};

// At least `lowest`, and at most what llama.cpp's 32 bits hold.
Index parse_integer(const std::string& text, Index lowest);
// Zero or less means every processor.
void set_threads(const std::string& count);

std::vector<std::string> split_words(std::string_view text);

}  // namespace bitmill::cli::llama
