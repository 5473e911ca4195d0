#include "pipeline/importance.h"

#include "base/output.h"
#include "eval/compare.h"
#include "pipeline/convert.h"
#include "pipeline/given_importance.h"
#include "pipeline/quantized_copy.h"

namespace bitmill {
namespace {

// Calibration holds the residual stream of all its tokens, so a long text goes in several rounds.
constexpr Index kTokensInARound = 65536;

ImatrixResult collect(const Checkpoint& model, const EvaluationSet& set, Index context,
                      const ImatrixOptions& options) {
  std::vector<std::span<const Text>> rounds;
  for (std::span<const Text> left = set.texts; !left.empty();) {
    left = left.subspan(rounds.emplace_back(first_texts(left, kTokensInARound)).size());
  }
  ImatrixResult result;
  for (std::size_t i = 0; i < rounds.size(); ++i) {
    const auto tokens = static_cast<float>(token_count(rounds[i]));
    Imatrix part;
    const auto record = [&](std::span<const std::string> names, const InputStatistics& statistics) {
      if (!options.includes_head && names[0] == head_tensor(model).name) return;
      ImatrixEntry entry{statistics.importance(), {tokens}};
      for (float& mean : entry.sums) mean *= tokens;
      for (const std::string& name : names) part.entries[name] = entry;
    };
    Matrix states = calibrate(
        model, rounds[i], InputStatistics::Detail::kSquares,
        rounds.size() == 1 ? "Calibrating"
                           : fmt::format("Calibrating, {} of {}", i + 1, rounds.size()),
        record,
        [&](const std::string& name, const ImatrixEntry& entry) { part.entries[name] = entry; });
    result.imatrix.merge(part);
    if (!options.scores) continue;
    ModelPredictor head(model, load_draft);
    head.adopt(std::move(states), rounds[i], set.first_scored);
    const std::vector<float> losses = losses_of(head, rounds[i], set.first_scored);
    result.losses.insert(result.losses.end(), losses.begin(), losses.end());
  }
  result.imatrix.chunk_size = context;
  result.imatrix.chunk_count = ceil_div(token_count(set.texts), context);
  return result;
}

ImatrixResult run_model(const ImatrixOptions& options) {
  const Checkpoint model = open_checkpoint(options.model);
  ImatrixResult result;
  if (options.text) {
    require_context(model, options.chunking.context);
    const Tokenizer tokenizer = tokenizer_of(model);
    const EvaluationSet set =
        prepare_chunks(cut_into_chunks(*options.text, tokenizer, options.chunking), tokenizer);
    result = collect(model, set, options.chunking.context, options);
    result.imatrix.datasets = {dataset_name(options.text->name)};
  } else {
    const Corpus corpus(model, options.calibration.context);
    result = collect(model,
                     {gather_calibration(model, corpus, options.calibration, Effort::kFast).texts},
                     corpus.context(), options);
    result.imatrix.datasets = dataset_names(options.calibration);
  }
  return result;
}

}  // namespace

ImatrixResult make_imatrix(const ImatrixOptions& options) {
  refuse_to_replace_source(options.model, options.output);
  if (options.text) refuse_to_replace_source({options.text->name}, options.output);
  StagedOutput output(options.output, options.replace);
  ImatrixResult result;
  const auto add = [&](const std::string& origin, const Imatrix& part) {
    with_context(origin, [&] { result.imatrix.merge(part); });
  };
  for (const auto& path : options.merged) add(path.string(), read_imatrix(path));
  if (options.merged.empty() || options.text || !options.calibration.files.empty()) {
    ImatrixResult own = run_model(options);
    add(options.model.model, own.imatrix);
    result.losses = std::move(own.losses);
  }
  const bool named_gguf = options.output.extension() == ".gguf";
  write_imatrix(output.path(), result.imatrix,
                options.form.value_or(named_gguf ? ImatrixForm::kGguf : ImatrixForm::kLegacy));
  output.commit();
  return result;
}

}  // namespace bitmill
