#include "text/bpe/added_tokens.h"

#include <algorithm>
#include <span>

#include "text/unicode.h"

namespace bitmill {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).code)) ||
         (!after.empty() && is_word_character(first_character(after).code));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.text.empty(); });
  std::ranges::stable_sort(entries_, {}, &Entry::text);
  const auto same = [](const Entry& a, const Entry& b) { return a.text == b.text; };
  entries_.erase(std::unique(entries_.begin(), entries_.end(), same), entries_.end());
  for (const Entry& entry : entries_)
    starts_entry_[static_cast<unsigned char>(entry.text[0])] = true;
}

const AddedTokenFinder::Entry* AddedTokenFinder::at_start(std::string_view text) const {
  if (!starts_entry_[static_cast<unsigned char>(text[0])]) return nullptr;
  const Entry* longest = nullptr;
  std::span<const Entry> candidates = entries_;
  for (std::size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte = static_cast<unsigned char>(text[depth]);
    const auto byte_of = [&](const Entry& entry) -> unsigned char { return entry.text[depth]; };
    candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_of),
                  std::ranges::upper_bound(candidates, byte, {}, byte_of)};
    if (!candidates.empty() && candidates[0].text.size() == depth + 1) {
      longest = candidates.data();
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

std::vector<AddedTokenFinder::Stretch> AddedTokenFinder::split(std::string_view text,
                                                               bool find_control) const {
  std::vector<Stretch> stretches;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size() && !entries_.empty();) {
    const Entry* entry = at_start(text.substr(at));
    const std::size_t start = at;
    at += entry != nullptr ? entry->text.size() : 1;
    if (entry == nullptr || (entry->control && !find_control)) continue;
    const AddedToken& token = entry->token;
    if (token.single_word && touches_word(text.substr(0, start), text.substr(at))) continue;
    // As in `tokenizers`, a token is found even in whitespace that the one before has swallowed.
    const std::string_view before = text.substr(done, std::max(start, done) - done);
    stretches.push_back({token.lstrip ? trim_end(before, is_space) : before, token.id});
    done = token.rstrip ? text.size() - trim_start(text.substr(std::max(at, done)), is_space).size()
                        : at;
  }
  stretches.push_back({text.substr(done)});
  return stretches;
}

}  // namespace bitmill
