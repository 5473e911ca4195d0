#include "cli/arguments/parsers.h"
#include "pipeline/target.h"
#include "text/strings.h"

namespace bitmill::cli {
namespace {

std::vector<std::string> values_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  if (type == "TARGET") return target_names();
  std::vector<std::string> values;
  if (option.check_lname("task")) {
    for (const auto& name : task_names()) values.emplace_back(name);
  } else if (type.contains('|')) {
    for (const std::string_view choice : split_at(type, "|")) values.emplace_back(choice);
  }
  return values;
}

}  // namespace

std::vector<std::string> completions(const CLI::App& program, std::span<const std::string> words) {
  std::vector<std::string> found;
  for (const CLI::App* command : program.get_subcommands({})) {
    if (words.empty()) found.push_back(command->get_name());
    if (words.empty() || words[0] != command->get_name()) continue;
    if (words[0] == "completion") return values_of(*command->get_option("SHELL"));
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_items_expected_max() > 0 && option->check_name(words.back()))
        return values_of(*option);
      for (const std::string& name : option->get_lnames()) found.push_back("--" + name);
    }
  }
  return found;
}

std::string completion_script(const std::string& shell) {
  if (shell == "fish") {
    return "complete -c bitmill -a '(bitmill --complete (commandline -opc)[2..])'\n";
  }
  if (shell == "zsh") {
    return R"script(_bitmill() {
  local -a known=(${(f)"$(bitmill --complete "${(@)words[2,CURRENT-1]}")"})
  [[ $PREFIX == -* ]] || known=(${known:#-*})
  compadd -M 'm:{a-z}={A-Z}' -- $known || _files
}
compdef _bitmill bitmill
)script";
  }
  return R"script(_bitmill() {
  local word
  for word in $(bitmill --complete "${COMP_WORDS[@]:1:COMP_CWORD-1}"); do
    if [[ $word == "$2"* && ($word != -* || $2 == -*) ]]; then COMPREPLY+=("$word"); fi
  done
}
complete -o default -F _bitmill bitmill
)script";
}

}  // namespace bitmill::cli
