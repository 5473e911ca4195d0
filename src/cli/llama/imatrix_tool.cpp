#include "cli/lists.h"
#include "cli/llama/model_flags.h"
#include "cli/llama/reports.h"
#include "cli/summaries.h"

namespace bitmill::cli::llama {
namespace {

void add_imatrix_flags(Flags& flags, ImatrixOptions& options) {
  using Value = const std::string&;
  add_model_flags(flags, options.model, options.text, options.chunking);
  flags.add("-o --output --output-file", "FILE", "The file to write (imatrix.gguf)",
            [&](Value path) { options.output = path; });
  flags.add("--output-format", "gguf|dat", "Its form, whatever its name (gguf)", [&](Value form) {
    if (form != "gguf" && form != "dat") fail("'{}' is neither gguf nor dat", form);
    options.form = form == "gguf" ? ImatrixForm::kGguf : ImatrixForm::kLegacy;
  });
  flags.add("--in-file", "FILE,...", "Add these in; without a text, only merge", [&](Value list) {
    for (const std::string& path : split_list(list)) options.merged.emplace_back(path);
  });
  flags.add("--chunk --from-chunk", "N", "Skip this many chunks",
            [&](Value count) { options.chunking.skipped = parse_integer(count, 0); });
  flags.add("--parse-special", "", "Read text that spells a control token as that token",
            [&](Value) { options.chunking.specials = Specials::kParse; });
  flags.add_switch("--process-output", "Record the head too", options.includes_head);
  flags.add_switch("--ppl", "Measure perplexity on the way (the default)", options.scores);
  flags.add_switch("--no-ppl", "Do not", options.scores, false);
  flags.ignore_with_value("-ofreq --output-frequency");
  flags.accept_only("--save-frequency", "0");
}

}  // namespace

void run_imatrix(Arguments arguments) {
  ImatrixOptions options;
  options.output = "imatrix.gguf";
  options.form = ImatrixForm::kGguf;
  options.includes_head = false;
  options.scores = true;
  options.replace = true;
  Flags flags("Usage: llama-imatrix -m MODEL -f TEXT [-o OUTPUT] [FLAGS]");
  add_imatrix_flags(flags, options);
  if (!parse_only_flags(flags, arguments)) return;
  if (!options.text && options.merged.empty())
    fail("give a text with -f, or files to merge with --in-file");
  if (options.text && options.model.model.empty()) fail("give a model with -m");

  const ImatrixResult result = make_imatrix(options);
  if (!result.losses.empty()) {
    print_running_perplexity(result.losses, options.chunking.context, false);
    print_final_perplexity(stdout, result.losses);
  }
  print_summary(result.imatrix, options.output);
}

}  // namespace bitmill::cli::llama
