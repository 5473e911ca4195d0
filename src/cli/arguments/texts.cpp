#include <random>

#include "cli/arguments/parsers.h"

namespace bitmill::cli {

void add_run(CLI::App& command, Arguments& given) {
  auto* prompt =
      command.add_option("-p,--prompt", given.run.prompt, "What to answer")->type_name("PROMPT");
  command.add_option("-f,--file", given.run.prompt_file, "The prompt, from a file")
      ->excludes(prompt)
      ->type_name("FILE");
  auto* system =
      command.add_option("--system", given.run.system, "The system message")->type_name("TEXT");
  command
      .add_flag("--raw", given.run.raw, "Continue the prompt as it is, without the chat template")
      ->excludes(system);
  add_template_option(command, given);
  GenerateOptions& options = given.run.generation;
  add_count(command, "-n,--max-tokens", options.most_tokens, 1, "The longest reply");
  add_count(command, "-c,--ctx", options.context, 2,
            "The longest conversation (the model's own limit)");
  command.add_option("--stop", options.stop_texts, "End a reply at this text; may be repeated")
      ->allow_extra_args(false)
      ->type_name("TEXT");
  SamplingOptions& sampling = options.sampling;
  sampling.seed = std::random_device()();
  const auto between = [](double low, double high) {
    return CLI::Range(low, high).description("");
  };
  command
      .add_option("--temperature,--temp", sampling.temperature,
                  "0 always takes the likeliest token (0.8)")
      ->check(between(0, 100))
      ->type_name("X");
  add_count(command, "--top-k", sampling.top_k, 0, "Keep this many tokens; 0 for all (40)");
  command.add_option("--top-p", sampling.top_p, "Keep this share of the probability (0.95)")
      ->check(between(0, 1))
      ->type_name("X");
  command
      .add_option("--min-p", sampling.min_p,
                  "Drop tokens this much less likely than the first (0.05)")
      ->check(between(0, 1))
      ->type_name("X");
  command
      .add_option("--repeat-penalty", sampling.repeat_penalty,
                  "Above 1, discourage recent tokens (1)")
      ->check(between(0.01, 100))
      ->type_name("X");
  add_count(command, "--repeat-last-n", sampling.repeat_window, 0,
            "How many tokens count as recent (64)");
  command.add_option("--seed", sampling.seed, "For the same reply every time (random)")
      ->type_name("N");
}

void add_tokenize(CLI::App& command, Arguments& given) {
  auto* text =
      command
          .add_option("TEXT", given.tokenize.text, "The text; else it is read from standard input")
          ->type_name("");
  auto* file = command.add_option("--file", given.tokenize.file, "The text, from a file")
                   ->excludes(text)
                   ->type_name("FILE");
  command
      .add_option("--chat", given.tokenize.chat_file,
                  "A JSON list of messages, to go through the chat template")
      ->excludes(text)
      ->excludes(file)
      ->type_name("FILE");
  add_template_option(command, given);
}

}  // namespace bitmill::cli
