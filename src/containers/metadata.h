#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/numbers.h"

namespace bitmill {

// The typed keys of a GGUF file, in the order in which they were first set.
class Metadata {
  template <class... Scalars>
  using ScalarOrArray = std::variant<Scalars..., std::vector<Scalars>...>;

 public:
  using Value =
      ScalarOrArray<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t,
                    std::int32_t, float, bool, std::string, std::uint64_t, std::int64_t, double>;
  using Entry = std::pair<std::string, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  const Value* find(std::string_view key) const;
  void set(std::string_view key, Value value);
  void erase(std::string_view key);

  // Each of these gives nothing if the key is absent, and an Error if it has another kind of value.
  std::optional<Index> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  template <class T>
  const std::vector<T>* array(std::string_view key) const {
    return exactly<std::vector<T>>(key);
  }

 private:
  template <class T>
  const T* exactly(std::string_view key) const {
    const Value* value = find(key);
    if (value != nullptr && !std::holds_alternative<T>(*value)) wrong_type(key);
    return std::get_if<T>(value);
  }
  template <class T>
  std::optional<T> scalar(std::string_view key) const {
    const T* value = exactly<T>(key);
    return value == nullptr ? std::nullopt : std::optional<T>(*value);
  }
  [[noreturn]] static void wrong_type(std::string_view key);

  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

}  // namespace bitmill
