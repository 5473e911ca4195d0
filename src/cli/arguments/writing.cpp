#include "cli/arguments/parsers.h"
#include "cli/lists.h"
#include "pipeline/target.h"

namespace bitmill::cli {
namespace {

// For names in the order of an enumeration.
template <class Value>
std::vector<std::pair<std::string, Value>> numbered(std::span<const char* const> names) {
  std::vector<std::pair<std::string, Value>> choices;
  for (const char* name : names) choices.emplace_back(name, static_cast<Value>(choices.size()));
  return choices;
}

void add_calibration_options(CLI::App& command, CalibrationOptions& options) {
  command
      .add_option("--calibration", options.files,
                  "Your own UTF-8 text, or chats as JSON Lines, in place of the\nbuilt-in text; "
                  "may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_count(command, "--tokens", options.tokens, 1,
            "The most tokens to calibrate on; 16384 for importance, 32768 by default");
  add_count(command, "--ctx", options.context, 8, "The length of each calibration text (512)");
}

// Takes fractions too, as in 3.5GB. A GB is 1000 MB, and a GiB 1024 MiB.
CLI::Validator byte_count() {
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

void add_output_options(CLI::App& command, Index& split_size, bool& replace) {
  command
      .add_option("--split-size", split_size,
                  "Write a GGUF in parts with this much tensor data at most, such as 48GB")
      ->transform(byte_count())
      ->type_name("SIZE");
  command.add_flag("--force", replace, "Replace an existing output");
}

// The other ways to say what --to says.
void add_size_options(CLI::App& command, QuantizeOptions& options) {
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
  add_count(command, "--bits", options.bits, 1, "For GPTQ: 2, 3, 4 or 8 (4)")->excludes("--bpw");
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

void add_publishing_options(CLI::App& command, Publishing& publishing) {
  command
      .add_option("--card", publishing.card,
                  "Also write a model card (.md), with the recipe and the KL")
      ->type_name("FILE")
      ->excludes("--dry-run");
  command
      .add_option("--modelfile", publishing.modelfile, "Also write a Modelfile, for ollama create")
      ->type_name("FILE")
      ->excludes("--dry-run");
}

}  // namespace

void add_quantize(CLI::App& command, Arguments& given) {
  QuantizeOptions& options = given.quantize;
  std::string targets;
  for (std::size_t i = 0; i < all_presets().size(); ++i)
    targets += fmt::format("{}{}", i % 9 == 0 ? "\n" : " ", all_presets()[i].name);
  std::vector<std::string_view> folders;
  for (const Scheme& scheme : all_schemes()) folders.push_back(scheme.name());
  command
      .add_option("-o,--output", options.output,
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
  add_choice<Effort>(command, "--effort", options.effort, numbered<Effort>(kEffortNames),
                     "none: no calibration. fast: importance alone.\ndefault: chosen types, "
                     "error feedback, and fitting to the original.\nbest: the same on more text, "
                     "and tuning");
  add_choice<Method>(command, "--method", options.method, numbered<Method>(kMethodNames),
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
  add_template_option(command, given);
  command
      .add_option("--memory", options.memory, "The most memory to use, such as 8GB (the machine's)")
      ->transform(byte_count())
      ->check(CLI::Range(Index{1}, Index{1} << 50).description(""))
      ->type_name("SIZE");
  command.add_flag("--dry-run", options.dry_run,
                   "Show the plan, size, time and memory, and write nothing");
  command.add_flag_callback(
      "--no-check", [&options] { options.check = false; },
      "Do not measure the result against the original");
  add_kl_limit(command, given.most_kl,
               "Find the smallest target, of those in --to if given,\nwhose KL is no higher")
      ->excludes("--dry-run")
      ->excludes("--no-check")
      ->excludes("--size")
      ->excludes("--bpw")
      ->excludes("--recipe");
  add_publishing_options(command, given.publishing);
  add_output_options(command, options.split_size, options.replace);
  command.callback([&] {
    const bool has_targets = command.count("--to") > 0;
    if (given.most_kl && !has_targets) options.targets = targets_worth_searching();
    if (has_targets && options.bits_per_weight > 0 && find_targets(options)[0].name != "EXL3") {
      fail("--bpw takes the place of --to, unless that is EXL3");
    }
  });
}

void add_convert(CLI::App& command, Arguments& given) {
  command
      .add_option("-o,--output", given.convert.output,
                  "GGUF if it ends in .gguf, else a Hugging Face folder")
      ->required()
      ->type_name("OUT");
  command
      .add_option("--to", given.convert.target,
                  "BF16, F16 or F32; for a quantized model, also a format that holds\nits levels "
                  "as they are: GPTQ, AWQ, W4A16, W8A16, Q4_0, Q8_0")
      ->required()
      ->type_name("TARGET");
  add_template_option(command, given);
  add_output_options(command, given.convert.split_size, given.convert.replace);
}

void add_imatrix(CLI::App& command, Arguments& given) {
  command
      .add_option("-o,--output", given.imatrix.output,
                  "In the GGUF form if it ends in .gguf, else the legacy one")
      ->required()
      ->type_name("OUT");
  add_calibration_options(command, given.imatrix.calibration);
  command
      .add_option("--merge", given.imatrix.merged,
                  "Add this imatrix in; without --calibration, only merge")
      ->allow_extra_args(false)
      ->type_name("FILE");
  command.add_flag("--force", given.imatrix.replace, "Replace an existing output");
}

}  // namespace bitmill::cli
