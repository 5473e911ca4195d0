#include "cli/program.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <random>

#include "base/parallel.h"
#include "cli/commands.h"
#include "cli/lists.h"
#include "cli/llama/tools.h"
#include "cli/terminal.h"
#include "kernels/cuda/cuda_device.h"
#include "pipeline/smallest.h"
#include "text/text_file.h"

namespace bitmill::cli {
namespace {

constexpr Index kLargestCount = Index{1} << 30;

CLI::Validator at_least(Index lowest) { return CLI::Range(lowest, kLargestCount).description(""); }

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

// The command line: every command's options, and what runs once they are parsed.
class Program {
 public:
  Program() {
    app_.set_version_flag("--version", "bitmill " BITMILL_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(32);
    app_.footer(
        "MODEL is a name on the Hugging Face hub, a folder of safetensors, or a GGUF file.\n"
        "Example: bitmill quantize HuggingFaceTB/SmolLM2-1.7B-Instruct --to Q3_K_M");
    add_quantize();
    add_convert();
    add_eval();
    add_run();
    add_bench();
    add_inspect();
    add_imatrix();
    add_tokenize();
    for (CLI::App* command : app_.get_subcommands({})) add_shared_options(*command);
    // Only to be listed: they have parsers of their own, and never get here.
    for (const llama::Tool& tool : llama::kTools) {
      app_.add_subcommand(tool.name, tool.summary)->group("For scripts that use llama.cpp");
    }
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (app_.get_subcommands().empty() || !actions_.contains(app_.get_subcommands()[0])) {
      fmt::print(stderr, "{}", app_.help());
      return 2;
    }
    const Terminal terminal;
    const std::unique_ptr<Device> gpu =
        wants_cuda_ ? with_context("--device cuda", cuda::open_device) : nullptr;
    const DeviceScope scope(gpu ? *gpu : cpu_device());
    set_thread_count(threads_);
    if (!chat_template_file_.empty()) {
      model_.overrides.push_back("tokenizer.chat_template=str:" +
                                 read_text_file(chat_template_file_));
    }
    return actions_.at(app_.get_subcommands()[0])(json_ ? Style::kJson : Style::kText);
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& help,
                        std::function<int(Style)> action) {
    CLI::App* command = app_.add_subcommand(name, help);
    command->footer(
        "MODEL is a name on the Hugging Face hub, a folder of safetensors, or a GGUF file.");
    actions_[command] = std::move(action);
    if (name != "eval") command->add_option("MODEL", model_.model)->required()->type_name("");
    return *command;
  }

  // For a job whose options begin with the model.
  template <class Options>
  std::function<int(Style)> with_model(int (*command)(const Options&, Style), Options& options) {
    return [this, command, &options](Style style) {
      options.model = model_;
      return command(options, style);
    };
  }

  void add_shared_options(CLI::App& command) {
    const std::string group = "Every command";
    command
        .add_option("-t,--threads", threads_,
                    "Threads to use; the default is one for each processor")
        ->check(CLI::Range(1, kMostThreads).description(""))
        ->type_name("N")
        ->group(group);
    add_choice<bool>(command, "--device", wants_cuda_, {{"cpu", false}, {"cuda", true}},
                     "Where to run the model (cpu); cuda needs a build with it")
        ->group(group);
    command
        .add_option("--revision", model_.revision, "Branch, tag or commit of a model on the hub")
        ->type_name("REV")
        ->group(group);
    command
        .add_option("--override-kv", model_.overrides,
                    "Set a metadata key; TYPE is int, float, bool or str")
        ->type_name("KEY=TYPE:VALUE")
        ->allow_extra_args(false)
        ->group(group);
    command
        .add_option("--lora", model_.lora,
                    "A LoRA adapter to merge into the model, or into eval's original")
        ->type_name("DIR")
        ->group(group);
    command.add_flag("--json", json_, "Print the result as one JSON document")->group(group);
  }

  void add_template_option(CLI::App& command) {
    command
        .add_option("--chat-template", chat_template_file_,
                    "A Jinja template to use in place of the model's")
        ->type_name("FILE");
  }

  static void add_calibration_options(CLI::App& command, CalibrationOptions& options) {
    command
        .add_option("--calibration", options.files,
                    "Your own UTF-8 text, in place of the built-in one; may be repeated")
        ->type_name("FILE")
        ->allow_extra_args(false);
    command
        .add_option("--tokens", options.tokens,
                    "The most tokens to calibrate on; 16384 for importance, 32768 by default")
        ->check(at_least(1))
        ->type_name("N");
    command.add_option("--ctx", options.context, "The length of each calibration text (512)")
        ->check(at_least(8))
        ->type_name("N");
  }

  // Takes fractions too, as in 3.5GB. A GB is 1000 MB, and a GiB 1024 MiB.
  static CLI::Validator byte_count() {
    std::map<std::string, double> units{{"b", 1}};
    for (int power = 1; const std::string letter : {"k", "m", "g", "t"}) {
      units[letter] = units[letter + "b"] = std::pow(1000, power);
      units[letter + "i"] = units[letter + "ib"] = std::pow(1024, power++);
    }
    return CLI::Validator(
        [with_unit = CLI::AsNumberWithUnit(units)](std::string& text) {
          std::string error = with_unit(text);
          if (error.empty()) text = fmt::format("{:.0f}", std::floor(std::stod(text)));
          return error;
        },
        "");
  }

  static void add_output_options(CLI::App& command, Index& split_size, bool& replace) {
    command
        .add_option("--split-size", split_size,
                    "Write a GGUF in parts with this much tensor data at most, such as 48GB")
        ->transform(byte_count())
        ->type_name("SIZE");
    command.add_flag("--force", replace, "Replace an existing output");
  }

  static CLI::Option* add_kl_limit(CLI::App& command, std::optional<double>& limit,
                                   const std::string& help) {
    // Not CLI::Range, which lets NaN through.
    const auto is_a_limit = [](const std::string& text) {
      return std::string(std::strtod(text.c_str(), nullptr) >= 0 ? "" : "must be zero or more");
    };
    return command.add_option("--max-kl", limit, help)->check(is_a_limit)->type_name("X");
  }

  // The other ways to say what --to says.
  static void add_size_options(CLI::App& command, QuantizeOptions& options) {
    command.add_option("--size", options.size, "The most that the file may take, such as 3.5GB")
        ->transform(byte_count())
        ->check(CLI::Range(Index{1}, Index{1} << 50).description(""))
        ->type_name("SIZE")
        ->excludes("--to");
    command
        .add_option("--bpw", options.bits_per_weight,
                    "The most bits per weight, such as 3.2. With --to EXL3, the\nmean of the "
                    "layers' matrices (4)")
        ->check(CLI::Range(1.0, 32.0).description(""))
        ->type_name("BITS")
        ->excludes("--size");
    command.add_option("--bits", options.bits, "For GPTQ: 2, 3, 4 or 8 (4)")
        ->check(at_least(1))
        ->type_name("N")
        ->excludes("--bpw");
    command
        .add_option("--group-size", options.group_size,
                    "The weights of a folder that share a scale (128); -1 for a row")
        ->type_name("N");
    command
        .add_option("--recipe", options.recipe,
                    "The types that an earlier run chose, from the NAME.recipe.json that it left")
        ->type_name("FILE")
        ->excludes("--to")
        ->excludes("--size")
        ->excludes("--bpw");
  }

  void add_quantize() {
    QuantizeOptions& options = quantize_;
    CLI::App& command =
        add_command("quantize", "Make a smaller model, and say what it lost", [this](Style style) {
          quantize_.model = model_;
          const bool has_targets = app_.get_subcommand("quantize")->count("--to") > 0;
          if (most_kl_ && !has_targets) quantize_.targets = targets_worth_searching();
          if (has_targets && quantize_.bits_per_weight > 0 &&
              find_targets(quantize_)[0].name != "EXL3") {
            fail("--bpw takes the place of --to, unless that is EXL3");
          }
          return quantize_command(quantize_, most_kl_, style);
        });
    std::string targets;
    for (std::size_t i = 0; i < all_presets().size(); ++i)
      targets += fmt::format("{}{}", i % 9 == 0 ? "\n" : " ", all_presets()[i].name);
    std::vector<std::string_view> folders;
    for (const Scheme& scheme : all_schemes()) folders.push_back(scheme.name());
    command
        .add_option(
            "-o,--output", options.output,
            "What to write (NAME-TARGET.gguf, or that folder); a folder\nfor several targets")
        ->type_name("OUT");
    command
        .add_option_function<std::vector<std::string>>(
            "--to",
            [&options](const std::vector<std::string>& lists) {
              options.targets = with_context(
                  "--to", [&] { return split_list(fmt::format("{}", fmt::join(lists, ","))); });
            },
            fmt::format("One target (Q4_K_M), or several with commas between.\nFolders for vLLM, "
                        "transformers and ExLlamaV3:\n{}\nGGUF files: COPY keeps every type; the "
                        "others are:{}",
                        fmt::join(folders, " "), targets))
        ->allow_extra_args(false)
        ->type_name("TARGET");
    add_size_options(command, options);
    add_choice<Effort>(command, "--effort", options.effort,
                       {{"none", Effort::kNone},
                        {"fast", Effort::kFast},
                        {"default", Effort::kDefault},
                        {"best", Effort::kBest}},
                       "none: no calibration. fast: importance alone.\ndefault: chosen types, "
                       "error feedback, and fitting to the original.\nbest: the same on more text, "
                       "and tuning");
    std::vector<std::pair<std::string, Method>> methods;
    for (const char* name : kMethodNames)
      methods.emplace_back(name, static_cast<Method>(methods.size()));
    add_choice<Method>(command, "--method", options.method, methods,
                       "A published method by name; auto is our best for the effort");
    add_calibration_options(command, options.calibration);
    command
        .add_option("--imatrix", options.imatrix,
                    "Importance from llama-imatrix or bitmill imatrix; implies --effort fast")
        ->type_name("FILE");
    add_choice<bool>(command, "--mix", options.mix.stock, {{"auto", false}, {"stock", true}},
                     "auto: each tensor's type is chosen by what it would lose.\n"
                     "stock: llama.cpp's type for each tensor");
    command
        .add_option("--tensor-type", options.mix.tensor_types,
                    "Give the tensors whose names match a regular expression this type")
        ->type_name("PATTERN=TYPE")
        ->allow_extra_args(false);
    command.add_flag("--fold", options.fold,
                     "Rescale, reorder, rotate or pad weights where that loses less. Any\nruntime "
                     "loads the file, but the model's LoRA adapters, control\nvectors and "
                     "projectors no longer fit it");
    command.add_flag("--rotate", options.rotate,
                     "Have the runtime rotate each matrix's input. This needs a recent\nllama.cpp: "
                     "older runtimes run the file wrongly, with no error");
    add_template_option(command);
    command
        .add_option("--memory", options.memory,
                    "The most memory to use, such as 8GB (the machine's)")
        ->transform(byte_count())
        ->check(CLI::Range(Index{1}, Index{1} << 50).description(""))
        ->type_name("SIZE");
    command.add_flag("--dry-run", options.dry_run,
                     "Show the plan, size, time and memory, and write nothing");
    command.add_flag_callback(
        "--no-check", [&options] { options.check = false; },
        "Do not measure the result against the original");
    add_kl_limit(command, most_kl_,
                 "Find the smallest target, of those in --to if given,\nwhose KL is no higher")
        ->excludes("--dry-run")
        ->excludes("--no-check")
        ->excludes("--size")
        ->excludes("--bpw")
        ->excludes("--recipe");
    add_output_options(command, options.split_size, options.replace);
  }

  void add_convert() {
    CLI::App& command = add_command("convert", "Change the container and keep the values",
                                    with_model(convert_command, convert_));
    command
        .add_option("-o,--output", convert_.output,
                    "GGUF if it ends in .gguf, else a Hugging Face folder")
        ->required()
        ->type_name("OUT");
    command
        .add_option("--to", convert_.target,
                    "BF16, F16 or F32; for a quantized model, also a format that holds\nits levels "
                    "as they are: GPTQ, AWQ, W4A16, W8A16, Q4_0, Q8_0")
        ->required()
        ->type_name("TARGET");
    add_template_option(command);
    add_output_options(command, convert_.split_size, convert_.replace);
  }

  void add_eval() {
    CLI::App& command = add_command(
        "eval", "Measure what models lost: KL, perplexity and tasks", [this](Style style) {
          for (const std::string& name : evaluated_)
            eval_.models.push_back({name, model_.revision, model_.overrides});
          if (!model_.model.empty()) {
            eval_.original = model_;
          } else {
            for (ModelLocation& model : eval_.models) model.lora = model_.lora;
          }
          return eval_command(eval_, style);
        });
    command.add_option("MODEL", evaluated_)->required()->type_name("");
    auto* against = command.add_option("--against", model_.model, "The model to compare with")
                        ->type_name("ORIGINAL");
    command
        .add_option("--text", eval_.text_file,
                    "UTF-8 text, cut and scored as by llama-perplexity, or chats\nas JSON Lines; "
                    "else a short built-in one")
        ->type_name("FILE");
    command.add_option("--ctx", eval_.chunking.context, "The length of a chunk (512)")
        ->check(at_least(4))
        ->type_name("N");
    command.add_option("--chunks", eval_.chunking.most, "The most chunks to score (all)")
        ->check(at_least(1))
        ->type_name("N");
    add_kl_limit(command, eval_.most_kl, "Exit with an error if a model's KL is higher")
        ->needs(against);
    add_task_options(command);
    command
        .add_option("--report", eval_.reports,
                    "Write a page (.html) or a model card's tables (.md); may be repeated")
        ->allow_extra_args(false)
        ->type_name("FILE");
    command
        .add_option("--resume", eval_.journal,
                    "Keep finished work in this file, and go on from what it has")
        ->type_name("FILE");
    command.add_flag("--force", eval_.replace, "Replace an existing report or samples file");
  }

  void add_task_options(CLI::App& command) {
    const auto add_tasks = [this](const std::vector<std::string>& tasks) {
      for (const std::string& task : tasks) {
        const std::size_t equals = task.find('=');
        if (equals == std::string::npos) {
          for (const std::string& name : split_list(task)) eval_.tasks.push_back({name});
        } else {
          if (equals + 1 == task.size()) fail("--task {} has no path", task);
          eval_.tasks.push_back({task.substr(0, equals), task.substr(equals + 1)});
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
    const auto add_count = [&](const char* flag, auto& count, Index lowest, const char* help) {
      command.add_option(flag, count, help)->check(at_least(lowest))->needs(task)->type_name("N");
    };
    TaskOptions& options = eval_.task_options;
    add_count("--limit", options.most_questions, 1, "Questions of each task, spread evenly (all)");
    add_count("--shots", options.shots, 0, "Worked examples for GSM8K (5) and MMLU (0)");
    add_count("--max-tokens", options.most_tokens, 1,
              "The longest response in GSM8K (256) and IFEval (1280)");
    command.add_flag("--chat", eval_.chats, "Put GSM8K and IFEval through the chat template")
        ->needs(task);
    command.add_option("--samples", eval_.samples, "Write every question and answer as JSON Lines")
        ->needs(task)
        ->type_name("FILE");
  }

  void add_run() {
    CLI::App& command = add_command("run", "Answer a prompt, or chat if there is none",
                                    with_model(run_command, run_));
    auto* prompt =
        command.add_option("-p,--prompt", run_.prompt, "What to answer")->type_name("PROMPT");
    command.add_option("-f,--file", run_.prompt_file, "The prompt, from a file")
        ->excludes(prompt)
        ->type_name("FILE");
    auto* system =
        command.add_option("--system", run_.system, "The system message")->type_name("TEXT");
    command.add_flag("--raw", run_.raw, "Continue the prompt as it is, without the chat template")
        ->excludes(system);
    add_template_option(command);
    GenerateOptions& options = run_.generation;
    command.add_option("-n,--max-tokens", options.most_tokens, "The longest reply")
        ->check(at_least(1))
        ->type_name("N");
    command
        .add_option("-c,--ctx", options.context, "The longest conversation (the model's own limit)")
        ->check(at_least(2))
        ->type_name("N");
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
    command.add_option("--top-k", sampling.top_k, "Keep this many tokens; 0 for all (40)")
        ->check(at_least(0))
        ->type_name("N");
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
    command
        .add_option("--repeat-last-n", sampling.repeat_window,
                    "How many tokens count as recent (64)")
        ->check(at_least(0))
        ->type_name("N");
    command.add_option("--seed", sampling.seed, "For the same reply every time (random)")
        ->type_name("N");
  }

  void add_bench() {
    CLI::App& command =
        add_command("bench", "Time prompts and generation, beside this machine's limits",
                    with_model(bench_command, bench_));
    command
        .add_option("--to", bench_.target,
                    "Time random weights of this target in the model's shape.\nMODEL may be a "
                    "shape alone, such as random:llama-3.1-8b")
        ->type_name("TARGET");
    command.add_option("-p,--n-prompt", bench_.speed.prompts, "Prompt lengths; 0 for none (512)")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(at_least(0))
        ->type_name("N,...");
    command
        .add_option("-n,--n-gen", bench_.speed.generations, "Tokens to generate; 0 for none (64)")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(at_least(0))
        ->type_name("N,...");
    command.add_option("-d,--depth", bench_.speed.depth, "Tokens already in the context (0)")
        ->check(at_least(0))
        ->type_name("N");
    command.add_option("-r,--repetitions", bench_.speed.repetitions, "Runs of each test (5)")
        ->check(at_least(1))
        ->type_name("N");
  }

  void add_inspect() {
    add_command("inspect", "Show a model's metadata and types, and check that it is sound",
                with_model(inspect_command, inspect_))
        .add_flag("--tensors", inspect_.tensors, "List every tensor");
  }

  void add_imatrix() {
    CLI::App& command =
        add_command("imatrix", "Write an importance matrix for bitmill or llama-quantize",
                    with_model(imatrix_command, imatrix_));
    command
        .add_option("-o,--output", imatrix_.output,
                    "In the GGUF form if it ends in .gguf, else the legacy one")
        ->required()
        ->type_name("OUT");
    add_calibration_options(command, imatrix_.calibration);
    command
        .add_option("--merge", imatrix_.merged,
                    "Add this imatrix in; without --calibration, only merge")
        ->allow_extra_args(false)
        ->type_name("FILE");
    command.add_flag("--force", imatrix_.replace, "Replace an existing output");
  }

  void add_tokenize() {
    CLI::App& command = add_command("tokenize", "Print the token ids of a text",
                                    with_model(tokenize_command, tokenize_));
    auto* text =
        command.add_option("TEXT", tokenize_.text, "The text; else it is read from standard input")
            ->type_name("");
    auto* file = command.add_option("--file", tokenize_.file, "The text, from a file")
                     ->excludes(text)
                     ->type_name("FILE");
    command
        .add_option("--chat", tokenize_.chat_file,
                    "A JSON list of messages, to go through the chat template")
        ->excludes(text)
        ->excludes(file)
        ->type_name("FILE");
    add_template_option(command);
  }

  CLI::App app_{"Quantizes language models, measures what they lost, and runs them.", "bitmill"};
  std::map<const CLI::App*, std::function<int(Style)>> actions_;
  ModelLocation model_;
  std::string chat_template_file_;
  int threads_ = 0;
  bool wants_cuda_ = false;
  bool json_ = false;
  QuantizeOptions quantize_;
  ConvertOptions convert_;
  EvalOptions eval_;
  std::vector<std::string> evaluated_;
  std::optional<double> most_kl_;
  RunOptions run_;
  BenchOptions bench_;
  InspectOptions inspect_;
  ImatrixOptions imatrix_;
  TokenizeOptions tokenize_;
};

}  // namespace

int run_program(int argc, char** argv) { return Program().run(argc, argv); }

}  // namespace bitmill::cli
