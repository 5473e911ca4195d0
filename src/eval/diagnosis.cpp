#include "eval/diagnosis.h"

#include <numeric>

#include "base/parallel.h"
#include "methods/statistics.h"
#include "text/strings.h"

namespace bitmill {
namespace {

constexpr Index kOutlierTokens = 1024;
constexpr Index kOutliersShown = 3;
constexpr std::size_t kPassages = 5;
constexpr Index kPassageTokens = 24;
constexpr Index kLeadInTokens = 24;

std::optional<double> relative_error(const Tensor& tensor, const Tensor& original) {
  constexpr Index kRowsAtOnce = 256;
  Matrix ours;
  Matrix theirs;
  double error = 0;
  double total = 0;
  for (Index first = 0; first < tensor.rows(); first += kRowsAtOnce) {
    const Index rows = std::min(kRowsAtOnce, tensor.rows() - first);
    ours.reshape(rows, tensor.cols());
    theirs.reshape(rows, tensor.cols());
    tensor.read_floats(first, ours.view());
    original.read_floats(first, theirs.view());
    for (Index row = 0; row < rows; ++row) {
      for (Index col = 0; col < tensor.cols(); ++col) {
        const double value = theirs[row][col];
        error += (ours[row][col] - value) * (ours[row][col] - value);
        total += value * value;
      }
    }
  }
  return total > 0 ? std::optional(std::sqrt(error / total)) : std::nullopt;
}

std::vector<Outliers::Channel> largest_channels(const std::vector<float>& mean_squares) {
  std::vector<Index> order(mean_squares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Index i) { return mean_squares[i]; });
  const double median = std::max(mean_squares[order[order.size() / 2]], 1e-30F);
  order.resize(std::min(kOutliersShown, std::ssize(order)));
  std::vector<Outliers::Channel> channels;
  channels.reserve(order.size());
  for (const Index i : order) channels.push_back({i, std::sqrt(mean_squares[i] / median)});
  return channels;
}

// Some scored positions of one text.
struct Stretch {
  const Text* text;
  Index token;   // The first that is predicted.
  Index sample;  // Its place in Samples.
  Index count;
  double total_kl;
};

std::vector<Stretch> worst_stretches(const EvaluationSet& set, const Samples& samples) {
  std::vector<Stretch> all;
  Index sample = 0;
  for (const Text& text : set.texts) {
    const Index scored = std::max<Index>(0, std::ssize(text) - 1 - set.first_scored);
    const Index count = std::min(kPassageTokens, scored);
    for (Index i = 0; count > 0 && i + count <= scored; ++i) {
      const auto first = samples.divergences.begin() + sample + i;
      all.push_back({&text, set.first_scored + 1 + i, sample + i, count,
                     std::accumulate(first, first + count, 0.0)});
    }
    sample += scored;
  }
  std::vector<Stretch> worst;
  while (!all.empty() && worst.size() < kPassages) {
    const Stretch top = worst.emplace_back(*std::ranges::max_element(all, {}, &Stretch::total_kl));
    std::erase_if(all, [&](const Stretch& other) {
      return other.text == top.text && std::abs(other.token - top.token) < top.count;
    });
  }
  return worst;
}

}  // namespace

std::vector<TensorLoss> tensor_losses(const Checkpoint& model, const Checkpoint* original) {
  std::vector<TensorLoss> losses;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.rows() > 1) losses.push_back({tensor, {}});
  }
  if (original == nullptr) return losses;
  parallel_for(std::ssize(losses), [&](Index i) {
    const Tensor& tensor = model.at(losses[i].tensor.name);
    const Tensor* source = original->find(tensor.name);
    if (source != nullptr && source->shape == tensor.shape) {
      losses[i].error = relative_error(tensor, *source);
    }
  });
  return losses;
}

std::vector<Outliers> find_outliers(const Checkpoint& model, std::span<const Text> texts) {
  if (!runs_without_experts(model)) return {};
  texts = first_texts(texts, kOutlierTokens);
  Forward forward(model);
  const ModelConfig& config = forward.config();
  LayerStream stream(model, forward, texts);
  Progress progress("Finding outliers", static_cast<double>(config.layers * token_count(texts)));
  std::vector<std::pair<std::string, InputStatistics>> inputs;
  forward.set_observer([&](const Projection& projection, ConstMatrixView input) {
    const std::string& name = projection.matrices[0].name;
    auto found = std::ranges::find(inputs, name, &decltype(inputs)::value_type::first);
    if (found == inputs.end()) {
      found = inputs.emplace(found, name,
                             InputStatistics(input.cols, InputStatistics::Detail::kSquares));
    }
    found->second.add(input);
  });
  std::vector<Outliers> outliers;
  for (Index i = 0; i < config.layers; ++i) {
    stream.run(load_layer(model, config, i, load_as_floats), progress);
    for (const auto& [name, statistics] : inputs) {
      outliers.push_back({name, largest_channels(statistics.importance())});
    }
    inputs.clear();
  }
  return outliers;
}

std::vector<Passage> most_changed_passages(const EvaluationSet& set, const Tokenizer& tokenizer,
                                           const Samples& samples, const Samples& original) {
  const auto spell = [&](Token token) {
    return token >= 0 && token < tokenizer.size() ? tokenizer.piece(token) : std::string();
  };
  std::vector<Passage> passages;
  for (const Stretch& stretch : worst_stretches(set, samples)) {
    Passage& passage = passages.emplace_back();
    const Index lead = std::min(kLeadInTokens, stretch.token);
    passage.lead_in =
        tokenizer.decode(std::span(*stretch.text).subspan(stretch.token - lead, lead));
    passage.mean_kl = stretch.total_kl / static_cast<double>(stretch.count);
    const auto kls = std::span(samples.divergences).subspan(stretch.sample, stretch.count);
    const Index worst = std::ranges::max_element(kls) - kls.begin();
    for (Index i = 0; i < stretch.count; ++i) {
      const std::string text = spell((*stretch.text)[stretch.token + i]);
      // A token that starts inside a character joins the one before.
      if (i == 0 || text.empty() || !continues_character(text[0]))
        passage.pieces.push_back({"", 0});
      passage.pieces.back().text += text;
      passage.pieces.back().kl += kls[i];
      if (i == worst) passage.worst = passage.pieces.size() - 1;
    }
    passage.original_choice = spell(original.likeliest[stretch.sample + worst]);
    passage.choice = spell(samples.likeliest[stretch.sample + worst]);
  }
  return passages;
}

}  // namespace bitmill
