#include "containers/metadata.h"

#include <type_traits>

#include "base/error.h"

namespace bitmill {

const Metadata::Value* Metadata::find(std::string_view key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

void Metadata::set(std::string_view key, Value value) {
  const auto [position, is_new] = positions_.emplace(key, entries_.size());
  if (is_new) entries_.emplace_back(position->first, Value());
  entries_[position->second].second = std::move(value);
}

void Metadata::erase(std::string_view key) {
  const auto found = positions_.find(key);
  if (found == positions_.end()) return;
  const std::size_t erased = found->second;
  positions_.erase(found);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(erased));
  for (auto& [name, position] : positions_) {
    if (position > erased) --position;
  }
}

std::optional<Index> Metadata::integer(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) return std::nullopt;
  return std::visit(
      [&]<class T>(const T& held) -> Index {
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
          if (!std::in_range<Index>(held)) fail("the key {} is too large: {}", key, held);
          return static_cast<Index>(held);
        } else {
          wrong_type(key);
        }
      },
      *value);
}

std::optional<double> Metadata::real(std::string_view key) const {
  if (const auto* narrow = std::get_if<float>(find(key))) return *narrow;
  return scalar<double>(key);
}

std::optional<bool> Metadata::flag(std::string_view key) const { return scalar<bool>(key); }

std::optional<std::string> Metadata::text(std::string_view key) const {
  return scalar<std::string>(key);
}

void Metadata::wrong_type(std::string_view key) {
  fail("the key {} has the wrong type of value", key);
}

}  // namespace bitmill
