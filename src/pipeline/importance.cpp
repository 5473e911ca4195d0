#include "pipeline/importance.h"

#include "base/output.h"
#include "pipeline/convert.h"

namespace bitmill {

Imatrix collect_imatrix(const Checkpoint& model, std::span<const Text> texts, Index context) {
  Imatrix imatrix;
  imatrix.chunk_size = context;
  imatrix.chunk_count = ceil_div(token_count(texts), context);
  const auto tokens = static_cast<float>(token_count(texts));
  calibrate(model, texts, InputStatistics::Detail::kSquares, "Calibrating",
            [&](std::span<const std::string> names, const InputStatistics& statistics) {
              ImatrixEntry entry{statistics.importance(), {tokens}};
              for (float& mean : entry.sums) mean *= tokens;
              for (const std::string& name : names) imatrix.entries[name] = entry;
            });
  return imatrix;
}

Imatrix make_imatrix(const ImatrixOptions& options) {
  refuse_to_replace_source(options.model, options.output);
  StagedOutput output(options.output, options.replace);
  std::optional<Imatrix> total;
  const auto add = [&](const std::string& origin, Imatrix part) {
    if (!total) {
      total = std::move(part);
    } else {
      with_context(origin, [&] { total->merge(part); });
    }
  };
  for (const auto& path : options.merged) add(path.string(), read_imatrix(path));
  if (options.merged.empty() || !options.calibration.files.empty()) {
    const Checkpoint model = open_checkpoint(options.model);
    const Corpus corpus(model, options.calibration.context);
    Imatrix own =
        collect_imatrix(model, calibration_texts(model, corpus, options.calibration, Effort::kFast),
                        corpus.context());
    for (const auto& file : options.calibration.files)
      own.datasets.push_back(file.filename().string());
    if (own.datasets.empty()) own.datasets.emplace_back("bitmill built-in text");
    add(model.origin, std::move(own));
  }
  write_imatrix(output.path(), *total,
                options.output.extension() == ".gguf" ? ImatrixForm::kGguf : ImatrixForm::kLegacy);
  output.commit();
  return *std::move(total);
}

}  // namespace bitmill
