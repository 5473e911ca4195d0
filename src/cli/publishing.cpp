#include "cli/publishing.h"

#include "base/output.h"
#include "cli/report/card.h"
#include "cli/report/modelfile.h"
#include "containers/paths.h"
#include "pipeline/output_file.h"
#include "pipeline/target.h"

namespace bitmill::cli {
namespace {

void write_whole(const std::filesystem::path& path, const std::string& text, bool replace) {
  StagedOutput output(path, replace);
  write_file(output.path(), text);
  output.commit();
}

}  // namespace

void check_publishing(const Publishing& publishing, const QuantizeOptions& options, bool searches) {
  namespace fs = std::filesystem;
  const auto& [card, modelfile] = publishing;
  if (!card.empty() && card.extension() != ".md")
    fail("{}: a card's name ends in .md", card.string());
  if (card.empty() && modelfile.empty()) return;
  const std::vector<Target> targets = find_targets(options);
  if (!modelfile.empty() && ((targets.size() > 1 && !searches) || targets[0].scheme != nullptr)) {
    fail("--modelfile is for one GGUF target");
  }
  if (modelfile.extension() == ".md" || modelfile.extension() == ".gguf")
    fail("{}: that is no name for a Modelfile", modelfile.string());
  // They are not claimed yet, because one may belong inside the folder that the run makes.
  for (const fs::path& path : {card, modelfile}) {
    if (path.empty()) continue;
    refuse_to_replace_inputs(options, path);
    const bool is_the_model =
        !options.output.empty() && fs::weakly_canonical(fs::absolute(path)) ==
                                       fs::weakly_canonical(fs::absolute(options.output));
    if (is_the_model || fs::is_directory(path))
      fail("{}: is a folder, or the model's own name", path.string());
    if (is_present(path) && !options.replace)
      fail("{}: already exists; use --force to replace it", path.string());
  }
}

void publish(const Publishing& publishing, const QuantizeResult& result, bool replace) {
  const auto& [card, modelfile] = publishing;
  if (!card.empty()) write_whole(card, model_card(result), replace);
  if (!modelfile.empty())
    write_whole(modelfile, ollama_modelfile(result.files[0].path, modelfile), replace);
}

}  // namespace bitmill::cli
