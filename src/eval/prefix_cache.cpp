#include "eval/prefix_cache.h"

#include "base/parallel.h"
#include "eval/compare.h"

namespace bitmill {
namespace {

constexpr Index kMostSlots = 64;
// The caches may take this much, or as much as the weights if that is more.
constexpr Index kCacheBytes = Index{2} << 30;
// A text waits for another only to be spared this many tokens.
constexpr Index kWorthWaiting = 8;

}  // namespace

PrefixCache::PrefixCache(Engine& engine, Index longest) : engine_(engine) {
  Index weight_bytes = 0;
  for (const Weights* weights : engine.weights()) weight_bytes += std::ssize(weights->bytes());
  const Index slot_bytes =
      round_up(longest, KvCache::kKeyTile) * Sequence::bytes_per_token(engine.config()) +
      Sequence::fixed_bytes(engine.config());
  const Index count =
      std::clamp<Index>(std::max(kCacheBytes, weight_bytes) / slot_bytes, 1, kMostSlots);
  for (Index i = 0; i < count; ++i) slots_.push_back({Sequence(engine.config())});
}

bool PrefixCache::prepare(const Request& request, std::span<const Request> wave) {
  const auto reusable = request.tokens.first(request.tokens.size() - request.predictions);
  Slot& own = slots_[request.slot];
  const Index kept = shared_start(reusable, own.tokens);
  Slot* source = &own;
  Index length = kept;
  if (kept < std::ssize(reusable)) {
    for (Slot& slot : slots_) {
      const Index shared = shared_start(reusable, slot.tokens);
      if (shared > length) std::tie(source, length) = std::pair(&slot, shared);
    }
    for (const Request& other : wave) {
      if (shared_start(reusable, other.tokens) >= length + kWorthWaiting) return false;
    }
  }
  own.sequence.truncate(kept);
  own.sequence.reserve(std::ssize(request.tokens));
  if (source != &own) own.sequence.extend_from(source->sequence, length);
  own.tokens.assign(reusable.begin(), reusable.begin() + length);
  return true;
}

void PrefixCache::run_wave(std::span<const Request> wave, const Sink& sink) {
  std::vector<Feed> feeds;
  std::vector<std::pair<Index, Index>> rows;
  for (const Request& request : wave) {
    Slot& slot = slots_[request.slot];
    feeds.push_back(
        {&slot.sequence, request.tokens.subspan(slot.tokens.size()), request.predictions});
    slot.tokens.assign(request.tokens.begin(), request.tokens.end());
    for (Index i = 0; i < request.predictions; ++i) rows.emplace_back(request.slot, i);
  }
  engine_.advance(feeds, kLogitRows, [&](Index first, MatrixView logits) {
    parallel_for(logits.rows, [&](Index i) {
      sink(rows[first + i].first, rows[first + i].second, logits.row(i));
    });
  });
}

void PrefixCache::run(std::vector<Request> requests, const Sink& sink) {
  while (!requests.empty()) {
    std::vector<Request> wave;
    std::vector<Request> waiting;
    for (const Request& request : requests) {
      (prepare(request, wave) ? wave : waiting).push_back(request);
    }
    run_wave(wave, sink);
    requests = std::move(waiting);
  }
}

}  // namespace bitmill
