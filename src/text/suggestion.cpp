#include "text/suggestion.h"

#include <fmt/format.h>

#include <utility>

#include "base/error.h"
#include "text/strings.h"

namespace bitmill {
namespace {

// Levenshtein's, in halves of an edit: a missing or wrong separator is the likelier slip.
std::size_t slip_distance(std::string_view from, std::string_view to) {
  const auto cost = [](char letter) { return letter == '_' || letter == '-' ? 1UZ : 2UZ; };
  std::vector<std::size_t> row{0};
  for (const char letter : to) row.push_back(row.back() + cost(letter));
  for (const char letter : from) {
    std::size_t diagonal = std::exchange(row[0], row[0] + cost(letter));
    for (std::size_t i = 0; i < to.size(); ++i) {
      const std::size_t swap = letter == to[i] ? 0 : std::max(cost(letter), cost(to[i]));
      diagonal = std::exchange(
          row[i + 1], std::min({diagonal + swap, row[i + 1] + cost(letter), row[i] + cost(to[i])}));
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view typed, std::span<const std::string> names) {
  const std::string word = lower_case(typed.substr(0, 64));
  std::size_t least = word.size() < 4 ? 3 : 5;
  std::string nearest;
  for (const std::string& name : names) {
    const std::size_t distance = slip_distance(word, lower_case(name));
    if (distance < least) least = distance, nearest = name;
  }
  return least == 0 || nearest.empty() ? "" : ", did you mean " + nearest + "?";
}

void fail_as_unknown(std::string_view kind, std::string_view typed,
                     std::span<const std::string> names) {
  const std::string question = did_you_mean(typed, names);
  fail("unknown {} '{}'{} the {}s are {}", kind, typed, question.empty() ? ";" : question + " All",
       kind, fmt::join(names, " "));
}

}  // namespace bitmill
