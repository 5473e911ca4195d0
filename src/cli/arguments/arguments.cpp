#include "cli/arguments/arguments.h"

#include <sstream>

#include "base/parallel.h"
#include "cli/arguments/parsers.h"
#include "cli/llama/tools.h"
#include "text/suggestion.h"
#include "text/text_file.h"

namespace bitmill::cli {
namespace {

constexpr const char* kWhatModelIs =
    "MODEL is a name on the Hugging Face hub, a folder of safetensors, or a GGUF file.";

struct Command {
  const char* name;
  const char* summary;
  void (*add_options)(CLI::App&, Arguments&);
};

constexpr std::array kCommands{
    Command{"quantize", "Make a smaller model, and say what it lost", add_quantize},
    Command{"convert", "Change the container and keep the values", add_convert},
    Command{"eval", "Measure what models lost: KL, perplexity and tasks", add_eval},
    Command{"run", "Answer a prompt, or chat if there is none", add_run},
    Command{"bench", "Time prompts and generation, beside this machine's limits", add_bench},
    Command{"inspect", "Show a model's metadata and types, and check that it is sound",
            add_inspect},
    Command{"imatrix", "Write an importance matrix for bitmill or llama-quantize", add_imatrix},
    Command{"tokenize", "Print the token ids of a text", add_tokenize}};

void add_shared_options(CLI::App& command, Arguments& given) {
  const std::string group = "Every command";
  command
      .add_option("-t,--threads", given.threads,
                  "Threads to use; the default is one for each processor")
      ->check(CLI::Range(1, kMostThreads).description(""))
      ->type_name("N")
      ->group(group);
  add_choice<bool>(command, "--device", given.wants_cuda, {{"cpu", false}, {"cuda", true}},
                   "Where to run the model (cpu); cuda needs a build with it")
      ->group(group);
  command
      .add_option("--revision", given.model.revision, "Branch, tag or commit of a model on the hub")
      ->type_name("REV")
      ->group(group);
  command
      .add_option("--override-kv", given.model.overrides,
                  "Set a metadata key; TYPE is int, float, bool or str")
      ->type_name("KEY=TYPE:VALUE")
      ->allow_extra_args(false)
      ->group(group);
  command
      .add_option("--lora", given.model.lora,
                  "A LoRA adapter to merge into the model, or into eval's original")
      ->type_name("DIR")
      ->group(group);
  command.add_flag("--json", given.json, "Print the result as one JSON document")->group(group);
}

void describe_program(CLI::App& program, Arguments& given) {
  program.set_version_flag("--version", "bitmill " BITMILL_VERSION);
  program.require_subcommand(0, 1);
  program.get_formatter()->column_width(32);
  program.footer(std::string(kWhatModelIs) +
                 "\nExample: bitmill quantize HuggingFaceTB/SmolLM2-1.7B-Instruct --to Q3_K_M");
  for (const auto& [name, summary, add_options] : kCommands) {
    CLI::App& command = *program.add_subcommand(name, summary)->footer(kWhatModelIs);
    if (add_options != add_eval)
      command.add_option("MODEL", given.model.model)->required()->type_name("");
    add_options(command, given);
    add_shared_options(command, given);
  }
  const auto answer = [&given](const std::string& shell) {
    given.answer = completion_script(shell);
  };
  program.add_subcommand("completion", "Print the script that completes commands in a shell")
      ->footer("Example: source <(bitmill completion bash)")
      ->add_option_function<std::string>("SHELL", answer)
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}).description(""))
      ->type_name("bash|zsh|fish");
  // Only to be listed: they have parsers of their own, and never get here.
  for (const llama::Tool& tool : llama::kTools) {
    program.add_subcommand(tool.name, tool.summary)->group("For scripts that use llama.cpp");
  }
}

// About the first word that is a slip for one that could stand in its place.
std::string hint(const CLI::App& program, std::span<const std::string> words) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i].substr(0, words[i].find('='));
    std::vector<std::string> known = completions(program, words.first(i));
    std::erase_if(known, [&](const std::string& one) {
      return one.starts_with("--") != word.starts_with("--");
    });
    const std::string text = did_you_mean(word, known);
    if (!text.empty()) return fmt::format("\nBy '{}'{}", word, text);
  }
  return "";
}

}  // namespace

Arguments parse_arguments(std::span<const std::string> words) {
  Arguments given;
  CLI::App program{"Quantizes language models, measures what they lost, and runs them.", "bitmill"};
  describe_program(program, given);
  if (words.empty()) throw UsageError("name a command\n\n" + program.help());
  if (words[0] == "--complete") {  // What the completion scripts call.
    for (const std::string& word : completions(program, words.subspan(1)))
      given.answer += word + '\n';
    return given;
  }
  try {
    std::vector<std::string> last_first(words.rbegin(), words.rend());
    program.parse(last_first);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    program.exit(request, text);
    given.answer = text.str();
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what() + hint(program, words));
  }
  if (!given.answer.empty()) return given;
  if (program.get_subcommands().empty()) throw UsageError("name a command");
  given.command = program.get_subcommands()[0]->get_name();
  if (!given.chat_template_file.empty()) {
    given.model.overrides.push_back("tokenizer.chat_template=str:" +
                                    read_text_file(given.chat_template_file));
  }
  return given;
}

}  // namespace bitmill::cli
