#include "pipeline/continuations.h"

#include <algorithm>
#include <list>

#include "base/memory_cap.h"
#include "base/parallel.h"
#include "model/engine.h"
#include "model/sampler.h"
#include "pipeline/quantized_copy.h"

namespace bitmill {
namespace {

constexpr Index kLongestContinuation = 256;
constexpr Index kMostAtOnce = 48;
constexpr Index kMostCacheBytes = Index{640} << 20;

// One text being written.
struct Draft {
  Text text;
  Sequence sequence;
  Sampler sampler;
};

}  // namespace

Index affordable_continuations(const Checkpoint& model) {
  constexpr Index kWeightsTimesTokens = 28'000'000'000'000;
  constexpr Index kFewest = 2048;
  constexpr Index kMost = 16384;
  Index weights = 1;
  for (const Tensor& tensor : model.tensors) weights += tensor.elements();
  const Index tokens = kWeightsTimesTokens / weights;
  return tokens < kFewest ? 0 : std::min(tokens, kMost);
}

ContinuationBatch continuation_batch(const ModelConfig& config, Index context) {
  const Index length = std::min(kLongestContinuation, context);
  const Index text_bytes = length * Sequence::bytes_per_token(config);
  return {std::clamp<Index>(kMostCacheBytes / text_bytes, 1, kMostAtOnce), length};
}

std::vector<Text> write_continuations(const Checkpoint& model, const Corpus& corpus, Index tokens) {
  Progress progress("Writing calibration text", static_cast<double>(tokens));
  const MemoryCap whole_matrices(0);
  Engine engine(model, load_compact);
  const ContinuationBatch batch = continuation_batch(engine.config(), corpus.context());
  const Index length = batch.length;
  const auto at_once = static_cast<std::size_t>(batch.texts);
  const std::vector<Text> seeds = corpus.seeds();

  std::vector<Text> finished;
  std::list<Draft> drafts;
  std::uint64_t started = 0;
  // Tokens that no draft has claimed; each claims a full length, and returns what it does not use.
  Index unclaimed = tokens;
  while (unclaimed >= length / 2 + 1 || !drafts.empty()) {
    for (; drafts.size() < at_once && unclaimed >= length / 2 + 1; ++started, unclaimed -= length) {
      Text seed = seeds[started % seeds.size()];
      seed.resize(std::min(std::ssize(seed), length));
      // The far tail is where a small model, and a quantized copy of any, goes astray.
      drafts.push_back(
          {seed, Sequence(engine.config()), Sampler({.min_p = 0.01F, .seed = started})});
      drafts.back().sequence.reserve(length);
    }
    std::vector<Draft*> active;
    std::vector<Feed> feeds;
    for (Draft& draft : drafts) {
      active.push_back(&draft);
      feeds.push_back({&draft.sequence, std::span(draft.text).subspan(draft.sequence.length())});
      progress.advance(static_cast<double>(feeds.back().tokens.size()));
    }
    const MatrixView logits = engine.advance(feeds);
    parallel_for(logits.rows, [&](Index i) {
      active[i]->text.push_back(active[i]->sampler.sample(logits.row(i), {}));
    });
    drafts.remove_if([&](Draft& draft) {
      if (std::ssize(draft.text) < length && !corpus.tokenizer().is_stop(draft.text.back()))
        return false;
      draft.text.resize(std::min(std::ssize(draft.text), length));
      unclaimed += length - std::ssize(draft.text);
      finished.push_back(std::move(draft.text));
      return true;
    });
  }
  return finished;
}

}  // namespace bitmill
