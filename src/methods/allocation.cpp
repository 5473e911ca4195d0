#include "methods/allocation.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace bitmill {

std::vector<std::size_t> allocate(std::span<const std::vector<Offer>> tensors, Index budget) {
  std::vector<std::size_t> chosen;
  for (const std::vector<Offer>& offers : tensors) {
    const auto smallest = std::ranges::min_element(
        offers, {}, [](const Offer& offer) { return std::pair(offer.bytes, offer.loss); });
    chosen.push_back(smallest - offers.begin());
    budget -= smallest->bytes;
  }
  // Each tensor's best step: its worth, the tensor, and the offer.
  std::priority_queue<std::tuple<double, std::size_t, std::size_t>> steps;
  const auto more_bytes = [&](std::size_t tensor, std::size_t offer) {
    return tensors[tensor][offer].bytes - tensors[tensor][chosen[tensor]].bytes;
  };
  const auto add_step = [&](std::size_t tensor) {
    const std::vector<Offer>& offers = tensors[tensor];
    double best_worth = 0;
    std::size_t best = 0;
    for (std::size_t i = 0; i < offers.size(); ++i) {
      const Index bytes = more_bytes(tensor, i);
      if (bytes <= 0 || bytes > budget) continue;
      const double worth =
          (offers[chosen[tensor]].loss - offers[i].loss) / static_cast<double>(bytes);
      if (worth > best_worth) std::tie(best_worth, best) = std::pair(worth, i);
    }
    if (best_worth > 0) steps.emplace(best_worth, tensor, best);
  };
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) add_step(tensor);
  while (!steps.empty()) {
    const auto [worth, tensor, offer] = steps.top();
    steps.pop();
    if (more_bytes(tensor, offer) <= budget) {
      budget -= more_bytes(tensor, offer);
      chosen[tensor] = offer;
    }
    add_step(tensor);
  }
  return chosen;
}

}  // namespace bitmill
