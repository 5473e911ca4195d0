#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "cli/lists.h"
#include "cli/llama/flags.h"
#include "cli/summaries.h"
#include "containers/gguf.h"
#include "text/text_file.h"

namespace bitmill::cli::llama {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSynopsis = "llama-quantize [FLAGS] MODEL [OUTPUT] TYPE [THREADS]";

std::string usage() {
  std::string text =
      fmt::format("Usage: {}\n\nTYPE is COPY, or one of these names or numbers:", kSynopsis);
  for (std::size_t i = 0; i < all_presets().size(); ++i) {
    const Preset& preset = all_presets()[i];
    text += fmt::format("{}{:>4} {:<10}", i % 6 == 0 ? "\n" : "", preset.file_type, preset.name);
  }
  return text;
}

std::string converted(std::string text, int (*convert)(int)) {
  for (char& letter : text) letter = static_cast<char>(convert(static_cast<unsigned char>(letter)));
  return text;
}

// The target as the default output's name spells it. Fails if `word` is none.
std::string target_name(const std::string& word) {
  for (const Preset& preset : all_presets()) {
    if (word != std::to_string(preset.file_type)) continue;
    // By number, Q4_K_M and its kind go by their short names.
    return std::string(preset.name.substr(0, preset.name.ends_with("_K_M") ? 4 : SIZE_MAX));
  }
  find_target(word);
  return converted(word, std::toupper);
}

bool is_target(const std::string& word) {
  try {
    return !target_name(word).empty();
  } catch (const Error&) {
    return false;
  }
}

void add_quantize_flags(Flags& flags, QuantizeOptions& options) {
  using Value = const std::string&;
  MixOptions& mix = options.mix;
  flags.add("--imatrix", "FILE", "Importance, in either form",
            [&](Value path) { options.imatrix = path; });
  flags.add("--include-weights", "TEXT", "Use it only for tensors with this in their names",
            [&](Value part) { options.imatrix_filter.included.push_back(part); });
  flags.add("--exclude-weights", "TEXT", "Use it for all but those",
            [&](Value part) { options.imatrix_filter.excluded.push_back(part); });
  flags.add("--output-tensor-type", "TYPE", "The type of the head",
            [&](Value type) { mix.output_type = &format_named(type); });
  flags.add("--token-embedding-type", "TYPE", "The type of the embedding",
            [&](Value type) { mix.embedding_type = &format_named(type); });
  const auto add_rule = [&](Value rule) {
    mix.tensor_types.push_back(converted(rule, std::tolower));
  };
  flags.add("--tensor-type", "PATTERN=TYPE", "The type of the tensors whose names match", add_rule);
  flags.add("--tensor-type-file", "FILE", "Such rules, with spaces or newlines between",
            [add_rule](Value path) {
              std::ranges::for_each(split_words(read_text_file(path)), add_rule);
            });
  flags.add_switch("--pure", "Give every tensor the preset's base type", mix.pure);
  flags.add_switch("--leave-output-tensor", "Keep output.weight as it is", mix.leave_output);
  flags.add_switch("--allow-requantize", "Accept a model that is quantized already",
                   options.allow_requantizing);
  flags.add("--prune-layers", "N,...", "Leave these layers out", [&](Value list) {
    for (const std::string& layer : split_list(list)) {
      options.pruned_layers.insert(parse_integer(layer, 0));
    }
  });
  flags.add_switch("--keep-split", "Write the same parts as the model has", options.keep_split);
  flags.add("--override-kv", "KEY=TYPE:VALUE", "Set a metadata key",
            [&](Value key) { options.model.overrides.push_back(key); });
  flags.add_switch("--dry-run", "Show the plan, size, time and memory, and write nothing",
                   options.dry_run);
  flags.ignore_with_value("--max-buffer-size");
}

void read_positionals(Arguments words, QuantizeOptions& options) {
  if (words.size() < 2) fail("too few arguments; the form is {}", kSynopsis);
  const fs::path model = options.model.model = words[0];
  const bool names_output = words.size() > 2 && !is_target(words[1]);
  const Arguments rest = words.subspan(names_output ? 2 : 1);
  if (rest.size() > 2) fail("too many arguments; the form is {}", kSynopsis);
  options.targets = {target_name(rest[0])};
  if (rest.size() == 2) with_context("THREADS", [&] { set_threads(rest[1]); });

  const bool is_file = fs::is_regular_file(model);
  options.output = names_output ? fs::path(words[1])
                                : (is_file ? model.parent_path() : fs::path()) /
                                      fmt::format("ggml-model-{}.gguf", options.targets[0]);
  if (!options.keep_split) return;
  // The parts are numbered even if there is only one.
  if (options.output.extension() == ".gguf") options.output.replace_extension();
  const bool is_split = is_file && read_gguf_metadata(model).integer("split.count").value_or(1) > 1;
  options.output += is_split ? ".gguf" : "-00001-of-00001.gguf";
}

void print_size(std::string_view what, const Share& share) {
  fmt::print(stderr, "llama_model_quantize_impl: {} size  = {:8.2f} MiB ({:.2f} BPW)\n", what,
             static_cast<double>(share.bytes) / (1 << 20), share.bits_per_weight());
}

}  // namespace

void run_quantize(Arguments arguments) {
  QuantizeOptions options;
  options.effort = Effort::kNone;
  options.allow_unmatched_rules = true;
  options.allow_requantizing = false;
  options.check = false;
  options.replace = true;
  options.only_gguf = true;
  options.records_provenance = false;  // The original would not.
  Flags flags(usage());
  add_quantize_flags(flags, options);
  const auto positionals = flags.parse(arguments);
  if (!positionals) return;
  read_positionals(*positionals, options);
  if (!options.imatrix_filter.included.empty() && !options.imatrix_filter.excluded.empty()) {
    fail("--include-weights and --exclude-weights rule each other out");
  }

  const QuantizeResult result = quantize(options);
  print_size("model", result.source);
  print_size("quant", result.files[0].total);
  print_summary(result);
  fmt::print(
      "\nllama_quantize: quantize time = {0:8.2f} ms\nllama_quantize:    total time = {0:8.2f} "
      "ms\n",
      1000 * result.seconds);
}

}  // namespace bitmill::cli::llama
