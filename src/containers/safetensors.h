#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "containers/tensor.h"
#include "containers/tensor_writer.h"

namespace bitmill {

inline constexpr std::string_view kSafetensorsFile = "model.safetensors";
inline constexpr std::string_view kSafetensorsIndexEnding = ".safetensors.index.json";

// The types that are not floats of 16 bits or more, as formats of one value. Null if it is none.
const Format* raw_format(std::string_view dtype);

// The shape is in GGUF's order, the reverse of the file's. `format` is null unless `dtype` is F32,
// F16 or BF16; such a tensor can only be read as bytes. One without values has no source either.
struct SafeTensor : Tensor {
  std::string dtype;

  bool has_byte_values() const { return dtype == "U8" || dtype.starts_with("F8_"); }
};

// Maps one file and checks its layout; no values are read.
std::vector<SafeTensor> read_safetensors(const std::filesystem::path& path);

// Every tensor of a Hugging Face folder, sharded or not.
std::vector<SafeTensor> read_safetensors_folder(const std::filesystem::path& folder);

// The files that hold a model's weights, given all the `names` at the top of its folder, of which
// only an index needs to be there yet. Fails, saying what to do, if there are none.
std::vector<std::string> shard_names(const std::filesystem::path& folder,
                                     std::span<const std::string> names);

// Writes tensors of float and raw formats into an existing folder, with an index if they take
// several shards.
class SafetensorsWriter : public TensorWriter {
 public:
  using Notes = std::map<std::string, std::string>;  // For each shard's metadata.
  static constexpr Index kUsualShardSize = 5'000'000'000;

  SafetensorsWriter(const std::filesystem::path& folder, std::vector<TensorInfo> tensors,
                    Index shard_size = kUsualShardSize, const Notes& notes = {});
};

}  // namespace bitmill
