#pragma once

#include <filesystem>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/output.h"
#include "containers/tensor_writer.h"
#include "support/support.h"

namespace bitmill {

// Holds `start`, `start` + 1 and so on.
inline Tensor counting_tensor(std::string name, std::vector<Index> shape, float start = 0) {
  std::vector<float> values(checked_element_count(shape));
  std::iota(values.begin(), values.end(), start);
  return float_tensor(std::move(name), std::move(shape), values);
}

inline std::vector<TensorInfo> slots_for(const std::vector<Tensor>& tensors) {
  return {tensors.begin(), tensors.end()};
}

inline void copy_all(const std::vector<Tensor>& tensors, const TensorWriter& writer) {
  for (std::size_t i = 0; i < tensors.size(); ++i) copy_tensor(tensors[i], writer, i);
}

inline std::string contents_of(const std::filesystem::path& path) {
  return read_file(path, 1 << 24);
}

// Calls `open` on the file with random bytes changed. It may throw Errors, and nothing else.
template <class Open>
void survive_damage(const std::filesystem::path& path, const Open& open) {
  const std::string whole = contents_of(path);
  std::mt19937 random(1);
  int refusals = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string damaged = whole;
    for (int i = 0; i <= round % 3; ++i) {
      damaged[random() % whole.size()] = static_cast<char>(round % 2 == 0 ? random() : 0xFF);
    }
    OutputFile(path, OutputFile::Existing::kKeep).write_at(0, std::as_bytes(std::span(damaged)));
    try {
      open();
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 100);
}

inline constexpr std::string_view kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";

}  // namespace bitmill
