#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "cli/arguments/arguments.h"

// Each function gives one command its options, which parsing then stores in `given`.
namespace bitmill::cli {

void add_quantize(CLI::App& command, Arguments& given);
void add_convert(CLI::App& command, Arguments& given);
void add_imatrix(CLI::App& command, Arguments& given);
void add_eval(CLI::App& command, Arguments& given);
void add_run(CLI::App& command, Arguments& given);
void add_bench(CLI::App& command, Arguments& given);
void add_inspect(CLI::App& command, Arguments& given);
void add_tokenize(CLI::App& command, Arguments& given);

// What could be typed after `words`. Nothing where that is a file's name, or any text.
std::vector<std::string> completions(const CLI::App& program, std::span<const std::string> words);
std::string completion_script(const std::string& shell);

inline CLI::Validator at_least(Index lowest) {
  return CLI::Range(lowest, Index{1} << 30).description("");
}

template <class Count>
CLI::Option* add_count(CLI::App& command, const char* flag, Count& count, Index lowest,
                       const char* help) {
  return command.add_option(flag, count, help)->check(at_least(lowest))->type_name("N");
}

// An option that takes one of some names, in any letter case.
template <class Value, class Target>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Target& target,
                        const std::vector<std::pair<std::string, Value>>& choices,
                        const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  const auto store = [&target, choices](const std::string& name) {
    for (const auto& choice : choices) {
      if (choice.first == name) target = choice.second;
    }
  };
  return command.add_option_function<std::string>(flag, store, help)
      ->transform(CLI::IsMember(names, CLI::ignore_case).description(""))
      ->type_name(fmt::format("{}", fmt::join(names, "|")));
}

inline void add_template_option(CLI::App& command, Arguments& given) {
  command
      .add_option("--chat-template", given.chat_template_file,
                  "A Jinja template to use in place of the model's")
      ->type_name("FILE");
}

inline CLI::Option* add_kl_limit(CLI::App& command, std::optional<double>& limit,
                                 const std::string& help) {
  // Not CLI::Range, which lets NaN through.
  const auto is_a_limit = [](const std::string& text) {
    return std::string(std::strtod(text.c_str(), nullptr) >= 0 ? "" : "must be zero or more");
  };
  return command.add_option("--max-kl", limit, help)->check(is_a_limit)->type_name("X");
}

}  // namespace bitmill::cli
