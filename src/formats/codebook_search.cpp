#include "formats/codebook_search.h"

#include <bitset>
#include <cassert>
#include <map>
#include <mutex>
#include <queue>
#include <tuple>

namespace bitmill {
namespace {

// Storing a shared minimum costs about as much as taking it again this many times.
constexpr std::size_t kWorthSharing = 4;

// The choices whose sets still contain a slot.
using Users = std::bitset<128>;

// Repeatedly joins the two slots that most sets have in common, while that is worth a slot.
void join_slots(std::vector<Users> users, CodebookSearch& search) {
  // Among equals the earliest slots go first, which keeps a step far from those it waits for.
  using Candidate = std::tuple<std::size_t, int, int>;
  std::priority_queue<Candidate> candidates;
  const auto offer = [&](int later, int earlier) {
    const std::size_t shared = (users[later] & users[earlier]).count();
    if (shared >= kWorthSharing) candidates.emplace(shared, -later, -earlier);
  };
  for (int slot = 0; slot < std::ssize(users); ++slot) {
    for (int earlier = 0; earlier < slot; ++earlier) offer(slot, earlier);
  }
  while (!candidates.empty()) {
    const auto [promised, later, earlier] = candidates.top();
    candidates.pop();
    const Users shared = users[-later] & users[-earlier];
    if (shared.count() < promised) {
      offer(-later, -earlier);
      continue;
    }
    users[-later] ^= shared;
    users[-earlier] ^= shared;
    users.push_back(shared);
    search.steps.push_back(
        {static_cast<std::uint16_t>(-later), static_cast<std::uint16_t>(-earlier)});
    const int joined = static_cast<int>(users.size()) - 1;
    for (int other = 0; other < joined; ++other) offer(joined, other);
  }
  assert(users.size() <= CodebookSearch::kMostSlots);
  for (std::size_t choice = 0; choice < search.choices.size(); ++choice) {
    for (std::size_t slot = 0; slot < users.size(); ++slot) {
      if (users[slot][choice]) search.sets.push_back(static_cast<std::uint16_t>(slot));
    }
    if (search.sets.size() % 2 != 0) search.sets.push_back(search.sets.back());
    search.choices[choice].end = static_cast<std::uint16_t>(search.sets.size());
  }
}

CodebookSearch arrange(const Lattice& lattice) {
  const int half_bits = lattice.size / 2 * lattice.digit_bits();
  CodebookSearch search;
  std::map<int, std::size_t> choice_of;
  std::map<int, Users> users_of;
  for (const int entry : lattice.entries) {
    const int first_half = entry & ((1 << half_bits) - 1);
    const auto [place, is_new] = choice_of.emplace(first_half, search.choices.size());
    if (is_new) search.choices.push_back({static_cast<std::uint16_t>(first_half), 0});
    users_of[entry >> half_bits].set(place->second);
  }
  std::vector<Users> users;
  for (const auto& [second_half, its_users] : users_of) {
    search.second_halves.push_back(static_cast<std::uint16_t>(second_half));
    users.push_back(its_users);
  }
  join_slots(std::move(users), search);
  return search;
}

}  // namespace

const CodebookSearch& CodebookSearch::of(const Lattice& lattice) {
  static std::mutex mutex;
  static std::map<const void*, CodebookSearch> made;
  const std::lock_guard lock(mutex);
  const auto found = made.find(lattice.entries.data());
  return found != made.end() ? found->second : made[lattice.entries.data()] = arrange(lattice);
}

}  // namespace bitmill
