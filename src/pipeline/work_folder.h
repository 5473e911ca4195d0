#pragma once

#include <cstring>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/output.h"
#include "containers/json_file.h"

namespace bitmill {

// What a run has finished, kept so that the same command can go on after a kill.
class WorkFolder {
 public:
  // `brief` is all that the result depends on. What the outputs hold from a run with another brief,
  // or from another version of this folder, is removed.
  WorkFolder(std::span<StagedOutput* const> outputs, Json brief);

  // Also for files that are of no use to a later run.
  const std::filesystem::path& path() const { return path_; }

  // A record is there whole or not at all, even after a power cut.
  void keep(const std::string& name, const Json& record) const;
  std::optional<Json> recall(const std::string& name) const;

  // The numbers that `make` gives, or that it gave an earlier run.
  template <class T, class Make>
  std::vector<T> once(const std::string& name, const Make& make) const {
    if (const std::optional<Json> record = recall(name)) return numbers<T>(*record);
    std::vector<T> made = make();
    keep(name, binary(made));
    return made;
  }

  template <class T>
  static Json binary(const std::vector<T>& numbers) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(numbers.data());
    return Json::binary({bytes, bytes + numbers.size() * sizeof(T)});
  }

  template <class T>
  static std::vector<T> numbers(const Json& binary) {
    const auto* first = reinterpret_cast<const T*>(binary.get_binary().data());
    return {first, first + binary.get_binary().size() / sizeof(T)};
  }

 private:
  std::filesystem::path path_;
};

// The names, sizes and times of a file and its further parts, or of those in a folder.
Json describe_files(const std::filesystem::path& path);

}  // namespace bitmill
