#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "containers/metadata.h"
#include "containers/tensor.h"
#include "containers/tensor_writer.h"

namespace bitmill {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr Index kGgufAlignment = 32;
inline constexpr Index kGgufLongestName = 63;
inline constexpr Index kGgufMostDimensions = 4;

struct GgufFile {
  Metadata metadata;
  std::vector<Tensor> tensors;
  std::vector<Index> part_sizes{};  // How many of the tensors each of its files holds.
};

// Maps the file and checks its layout as llama.cpp does; no values are read. The first part of a
// split GGUF brings the others with it.
GgufFile read_gguf(const std::filesystem::path& path);

// The keys alone, whatever the types of the tensors.
Metadata read_gguf_metadata(const std::filesystem::path& path);

// The keys that describe a file's own layout (alignment and splits) are the writer's to choose;
// those in `metadata` are left out.
class GgufWriter : public TensorWriter {
 public:
  GgufWriter(const std::filesystem::path& path, const Metadata& metadata,
             std::vector<TensorInfo> tensors);
  // In parts with at most `split_size` bytes of tensors each, or one tensor. Zero: in one file.
  GgufWriter(StagedOutput& output, const Metadata& metadata, std::vector<TensorInfo> tensors,
             Index split_size = 0);
  // In parts that hold so many of the tensors each.
  GgufWriter(StagedOutput& output, const Metadata& metadata, std::vector<TensorInfo> tensors,
             std::span<const Index> part_sizes);

 private:
  void lay_out(const std::filesystem::path& path, const Metadata& metadata,
               const std::vector<std::span<const TensorInfo>>& parts);
};

// The exact size of the single file that GgufWriter would make.
Index gguf_size(const Metadata& metadata, std::span<const TensorInfo> tensors);

}  // namespace bitmill
