#include "text/bpe/merges.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <numeric>
#include <string>

#include "base/error.h"
#include "text/unicode.h"

namespace bitmill {
namespace {

std::vector<Merge> parse_merges(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  merges.reserve(spec.merges.size());
  std::string joined;
  for (const std::string_view line : spec.merges) {
    const auto space = line.find(' ', 1);
    if (space == std::string_view::npos) continue;
    const auto left = line.substr(0, space);
    const auto right = line.substr(space + 1);
    const Merge merge{vocabulary.find(left), vocabulary.find(right),
                      vocabulary.find(joined.assign(left).append(right)),
                      static_cast<std::uint32_t>(merges.size())};
    if (std::min({merge.left, merge.right, merge.result}) != kNoToken) merges.push_back(merge);
  }
  return merges;
}

std::vector<Merge> derive_merges(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  // Each token is looked up in two parts at each of its places. Real vocabularies need far less.
  constexpr std::size_t kMostWork = std::size_t{1} << 32;
  std::size_t work = 0;
  for (const std::string& text : spec.tokens) work += text.size() * text.size();
  if (work > kMostWork) fail("tokenizer.ggml.tokens has too many long tokens to merge by scores");

  std::vector<Token> order(spec.size());
  std::iota(order.begin(), order.end(), 0);
  // A list of merges has no ties. With the longer first, it too grows a run of spaces from the
  // left.
  std::ranges::stable_sort(order, std::greater(), [&](Token id) {
    return std::pair(spec.scores[id], spec.tokens[id].size());
  });
  std::vector<Merge> merges;
  std::uint32_t rank = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const Token id = order[i];
    if (i > 0 && spec.scores[id] != spec.scores[order[i - 1]]) ++rank;
    if (spec.types[id] != TokenType::kNormal && spec.types[id] != TokenType::kUserDefined) continue;
    const std::string_view text = spec.tokens[id];
    for (std::string_view head = text; !head.empty();) {
      head.remove_suffix(last_character(head).size);
      const Token left = head.empty() ? kNoToken : vocabulary.find(head);
      const Token right = left == kNoToken ? kNoToken : vocabulary.find(text.substr(head.size()));
      if (right != kNoToken) merges.push_back({left, right, id, rank});
    }
  }
  return merges;
}

}  // namespace

std::vector<Merge> list_merges(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  const bool by_scores = spec.merges.empty() && !spec.scores.empty();
  return by_scores ? derive_merges(spec, vocabulary) : parse_merges(spec, vocabulary);
}

std::vector<float> scores_from(std::span<const Merge> merges, Index token_count) {
  std::vector<float> scores(token_count, -1e9F);
  for (const Merge& merge : merges) {
    scores[merge.result] = std::max(scores[merge.result], -static_cast<float>(merge.rank));
  }
  return scores;
}

MergeTable::MergeTable(std::span<const Merge> merges)
    : slots_(std::bit_ceil(merges.size() * 3 / 2 + 1)) {
  for (const Merge& merge : merges) slots_[slot_of(merge.left, merge.right)] = merge;
}

std::size_t MergeTable::slot_of(Token left, Token right) const {
  const std::uint64_t key = static_cast<std::uint64_t>(left) * kMostTokens + right;
  for (std::size_t at = (key * 0x9E3779B97F4A7C15) >> 36;; ++at) {
    at &= slots_.size() - 1;
    const Merge& slot = slots_[at];
    if (slot.result == kNoToken || (slot.left == left && slot.right == right)) return at;
  }
}

void MergeTable::apply(std::vector<Token>& tokens, std::size_t first) const {
  if (tokens.size() - first > std::numeric_limits<std::int32_t>::max())
    fail("a word is over 2 GiB");
  const auto count = static_cast<std::int32_t>(tokens.size() - first);
  if (count < 2) return;
  Token* word = tokens.data() + first;

  // The word is a linked list, and each link knows the merge with its right neighbour. The heap
  // holds (rank, position); an entry is stale if the link there has another rank by now.
  struct Link {
    std::int32_t previous;
    std::int32_t next;
    const Merge* merge;
  };
  std::vector<Link> links(count);
  std::vector<std::uint64_t> heap;
  heap.reserve(count);
  const auto consider = [&](std::int32_t at) {
    Link& link = links[at];
    link.merge = nullptr;
    if (link.next == count) return;
    const Merge& merge = slots_[slot_of(word[at], word[link.next])];
    if (merge.result == kNoToken) return;
    link.merge = &merge;
    heap.push_back(std::uint64_t{merge.rank} << 32 | at);
    std::push_heap(heap.begin(), heap.end(), std::greater());
  };
  for (std::int32_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1, nullptr};
    consider(at);
  }
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater());
    const std::uint64_t entry = heap.back();
    heap.pop_back();
    const auto at = static_cast<std::int32_t>(entry & 0xFFFFFFFF);
    Link& link = links[at];
    if (link.merge == nullptr || link.merge->rank != entry >> 32) continue;
    word[at] = link.merge->result;
    links[link.next].merge = nullptr;
    link.next = links[link.next].next;
    if (link.next < count) links[link.next].previous = at;
    consider(at);
    if (link.previous >= 0) consider(link.previous);
  }
  std::size_t kept = 0;
  for (std::int32_t at = 0; at < count; at = links[at].next) word[kept++] = word[at];
  tokens.resize(first + kept);
}

}  // namespace bitmill
