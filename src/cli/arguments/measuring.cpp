#include "cli/arguments/parsers.h"
#include "cli/lists.h"

namespace bitmill::cli {
namespace {

void add_task_options(CLI::App& command, Arguments& given) {
  const auto add_tasks = [&given](const std::vector<std::string>& tasks) {
    for (const std::string& task : tasks) {
      const std::size_t equals = task.find('=');
      if (equals == std::string::npos) {
        for (const std::string& name : split_list(task)) given.eval.tasks.push_back({name});
      } else {
        if (equals + 1 == task.size()) fail("--task {} has no path", task);
        given.eval.tasks.push_back({task.substr(0, equals), task.substr(equals + 1)});
      }
    }
  };
  auto* task =
      command
          .add_option_function<std::vector<std::string>>(
              "--task", add_tasks,
              fmt::format("{}; may be repeated.\nWithout PATH, its data comes from the hub",
                          fmt::join(task_names(), ", ")))
          ->allow_extra_args(false)
          ->type_name("NAME[=PATH]");
  TaskOptions& options = given.eval.task_options;
  add_count(command, "--limit", options.most_questions, 1,
            "Questions of each task, spread evenly (all)")
      ->needs(task);
  add_count(command, "--shots", options.shots, 0, "Worked examples for GSM8K (5) and MMLU (0)")
      ->needs(task);
  add_count(command, "--max-tokens", options.most_tokens, 1,
            "The longest response in GSM8K (256) and IFEval (1280)")
      ->needs(task);
  command.add_flag("--chat", given.eval.chats, "Put GSM8K and IFEval through the chat template")
      ->needs(task);
  command
      .add_option("--samples", given.eval.samples, "Write every question and answer as JSON Lines")
      ->needs(task)
      ->type_name("FILE");
}

}  // namespace

void add_eval(CLI::App& command, Arguments& given) {
  command.add_option("MODEL", given.evaluated)->required()->type_name("");
  auto* against = command.add_option("--against", given.model.model, "The model to compare with")
                      ->type_name("ORIGINAL");
  command
      .add_option("--text", given.eval.text_file,
                  "UTF-8 text, cut and scored as by llama-perplexity, or chats\nas JSON Lines; "
                  "else a short built-in one")
      ->type_name("FILE");
  add_count(command, "--ctx", given.eval.chunking.context, 4, "The length of a chunk (512)");
  add_count(command, "--chunks", given.eval.chunking.most, 1, "The most chunks to score (all)");
  add_kl_limit(command, given.eval.most_kl, "Exit with an error if a model's KL is higher")
      ->needs(against);
  add_task_options(command, given);
  command
      .add_option("--report", given.eval.reports,
                  "Write a page (.html) or a model card's tables (.md); may be repeated")
      ->allow_extra_args(false)
      ->type_name("FILE");
  command
      .add_option("--resume", given.eval.journal,
                  "Keep finished work in this file, and go on from what it has")
      ->type_name("FILE");
  command.add_flag("--force", given.eval.replace, "Replace an existing report or samples file");
}

void add_bench(CLI::App& command, Arguments& given) {
  command
      .add_option("--to", given.bench.target,
                  "Time random weights of this target in the model's shape.\nMODEL may be a "
                  "shape alone, such as random:llama-3.1-8b")
      ->type_name("TARGET");
  command
      .add_option("-p,--n-prompt", given.bench.speed.prompts, "Prompt lengths; 0 for none (512)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(at_least(0))
      ->type_name("N,...");
  command
      .add_option("-n,--n-gen", given.bench.speed.generations,
                  "Tokens to generate; 0 for none (64)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(at_least(0))
      ->type_name("N,...");
  add_count(command, "-d,--depth", given.bench.speed.depth, 0, "Tokens already in the context (0)");
  add_count(command, "-r,--repetitions", given.bench.speed.repetitions, 1, "Runs of each test (5)");
}

void add_inspect(CLI::App& command, Arguments& given) {
  command.add_flag("--tensors", given.inspect.tensors, "List every tensor");
}

}  // namespace bitmill::cli
