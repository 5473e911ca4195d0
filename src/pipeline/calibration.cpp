#include "pipeline/calibration.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "base/error.h"
#include "pipeline/continuations.h"
#include "pipeline/quantized_copy.h"

namespace bitmill {
namespace {

// Importance is a number for each column, and settles early. A Hessian is a number for each pair.
Index usual_tokens(Effort effort, bool refines) {
  if (effort < Effort::kDefault) return 16384;
  if (refines) return effort == Effort::kBest ? 65536 : 32768;
  return effort == Effort::kBest ? 131072 : 98304;
}

struct Site {
  std::vector<std::string> readers;
  InputStatistics statistics;
};

}  // namespace

CalibrationSupply gather_calibration(const Checkpoint& model, const Corpus& corpus,
                                     const CalibrationOptions& options, Effort effort,
                                     bool refines) {
  const Index tokens = options.tokens > 0 ? options.tokens : usual_tokens(effort, refines);
  if (!options.files.empty()) return {corpus.from_files(options.files, tokens)};
  Index own =
      effort < Effort::kDefault || !options.may_generate ? 0 : affordable_continuations(model);
  if (effort == Effort::kBest) own *= 4;
  std::vector<Text> texts = corpus.built_in(tokens - std::min(own, tokens / 4));
  // Asked for more than is written, the model makes up the difference if it can.
  const Index missing = tokens - token_count(texts);
  own = options.tokens > 0 && own > 0 ? missing : std::min(own, missing);
  return {std::move(texts), own >= corpus.context() ? own : 0};
}

std::vector<Text> mingled(std::vector<Text> texts) {
  std::map<double, Text> placed;
  for (Text& text : texts) {
    placed[std::fmod(static_cast<double>(placed.size()) * std::numbers::phi, 1.0)] =
        std::move(text);
  }
  texts.clear();
  for (auto& [place, text] : placed) texts.push_back(std::move(text));
  return texts;
}

void check_finite(const Checkpoint& model, std::string_view matrix, std::span<const float> learnt) {
  if (find_beyond(learnt, std::numeric_limits<float>::max()) >= 0) {
    fail("{}: the model is broken: the input of {} is not finite", model.origin, matrix);
  }
}

Matrix calibrate(const Checkpoint& model, std::span<const Text> texts,
                 InputStatistics::Detail detail, std::string task, const UseStatistics& use,
                 const UseExperts& use_experts,
                 const std::function<bool(const std::string&)>& is_wanted) {
  Forward forward(model);
  const ModelConfig& config = forward.config();
  const Index tokens = token_count(texts);
  Progress progress(std::move(task), static_cast<double>(tokens * config.layers));

  std::vector<Site> sites;
  const Observer observe = [&](const Projection& projection, ConstMatrixView input) {
    if (is_wanted && std::ranges::none_of(projection.matrices, is_wanted, &Linear::name)) return;
    auto site = std::find_if(sites.begin(), sites.end(), [&](const Site& known) {
      return known.readers[0] == projection.matrices[0].name;
    });
    if (site == sites.end()) {
      site = sites.insert(site, {{}, InputStatistics(input.cols, detail)});
      for (const Linear& linear : projection.matrices) site->readers.push_back(linear.name);
    }
    site->statistics.add(input);
  };
  forward.set_observer(observe);
  forward.mixer().take_usage();
  const auto hand_over = [&] {
    for (const Site& site : sites) {
      check_finite(model, site.readers[0], site.statistics.importance());
      use(site.readers, site.statistics);
    }
    sites.clear();
  };

  LayerStream stream(model, forward, texts);
  for (Index i = 0; i < config.layers; ++i) {
    const Layer layer = load_layer(model, config, i, load_draft);
    stream.run(layer, progress);
    hand_over();
    if (!layer.experts) continue;
    const ExpertUsage usage = forward.mixer().take_usage();
    const Expert& any = layer.experts->each[0];
    for (const auto& [projection, squares] :
         {std::pair{&any.in, &usage.input_squares}, std::pair{&any.out, &usage.inner_squares}}) {
      check_finite(model, projection->matrices[0].name, *squares);
      for (const Linear& stack : projection->matrices)
        use_experts(stack.name, {*squares, usage.tokens});
    }
  }
  const Projection head = load_head(model, config, [](const Tensor&) { return Weights(); });
  for (Index first = 0; first < tokens; first += kBatchTokens) {
    const Index rows = std::min(kBatchTokens, tokens - first);
    observe(head, forward.prepare(head, stream.states().row_range(first, rows)));
  }
  hand_over();
  return stream.take_states();
}

}  // namespace bitmill
