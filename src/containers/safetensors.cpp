#include "containers/safetensors.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "containers/bytes.h"
#include "containers/json_file.h"
#include "containers/paths.h"
#include "formats/opaque.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr Index kLargestSafetensorsHeader = 100'000'000;  // The format's own limit.
constexpr std::size_t kMostDimensions = 8;
constexpr std::string_view kExtension = ".safetensors";
constexpr std::string_view kUsualIndex = "model.safetensors.index.json";

struct Extent {
  Index begin;
  Index end;
  auto operator<=>(const Extent&) const = default;
};

std::vector<Index> whole_numbers(const Json& list) {
  const auto is_whole = [](const Json& item) { return item.is_number_unsigned(); };
  if (!list.is_array() || list.size() > kMostDimensions || !std::ranges::all_of(list, is_whole)) {
    fail("shapes and offsets must be lists of at most {} whole numbers", kMostDimensions);
  }
  return list.get<std::vector<Index>>();
}

Extent extent_of(const Json& entry, Index data_size) {
  const auto offsets = whole_numbers(entry.at("data_offsets"));
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[0] > offsets[1]) fail("bad data_offsets");
  if (offsets[1] > data_size)
    fail("truncated: the file lacks its last {} bytes", offsets[1] - data_size);
  return {offsets[0], offsets[1]};
}

SafeTensor describe(const std::string& name, const Json& entry,
                    const std::shared_ptr<const MappedFile>& file, Index offset, Index size) {
  SafeTensor tensor;
  tensor.name = name;
  tensor.dtype = entry.at("dtype").get<std::string>();
  tensor.shape = whole_numbers(entry.at("shape"));
  std::ranges::reverse(tensor.shape);
  if (size == 0 && std::ranges::contains(tensor.shape, 0)) return tensor;
  checked_element_count(tensor.shape);
  if (const Format* format = find_format(tensor.dtype); format != nullptr && format->is_float()) {
    tensor.format = format;
    if (tensor.bytes() != size) fail("has {} bytes, and its shape needs {}", size, tensor.bytes());
  } else if (const Format* raw = raw_format(tensor.has_byte_values() ? "U8" : tensor.dtype);
             raw != nullptr && raw->bytes_for(tensor.elements()) != size) {
    fail("has {} bytes, and its shape needs {}", size, raw->bytes_for(tensor.elements()));
  }
  tensor.source = mapped_rows(file, offset, size / tensor.rows(), name);
  return tensor;
}

std::vector<SafeTensor> parse_safetensors(const std::shared_ptr<const MappedFile>& file) {
  refuse_lfs_pointer(as_text(file->bytes()));
  ByteReader reader(file->bytes(), kLargestSafetensorsHeader);
  const Json header = parse_json(as_text(reader.take(reader.next<Index>())));
  if (!header.is_object()) fail("not a safetensors file");
  std::vector<SafeTensor> tensors;
  std::vector<Extent> extents;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    with_json_context(fmt::format("tensor {:.200}", item.key()), [&] {
      const Extent extent = extents.emplace_back(extent_of(item.value(), reader.left()));
      tensors.push_back(describe(item.key(), item.value(), file, reader.position() + extent.begin,
                                 extent.end - extent.begin));
    });
  }
  std::ranges::sort(extents);
  const auto overlap = [](const Extent& one, const Extent& next) { return one.end > next.begin; };
  if (std::ranges::adjacent_find(extents, overlap) != extents.end()) fail("two tensors overlap");
  return tensors;
}

using ShardOfTensor = std::map<std::string, std::string>;

ShardOfTensor read_index(const fs::path& path) {
  const Json index = read_json(path);
  return with_json_context(path.string(), [&] {
    auto shard_of = index.at("weight_map").get<ShardOfTensor>();
    for (const auto& [tensor, shard] : shard_of) {
      if (!stays_inside(shard)) fail("the shard {} is outside the model's folder", shard);
    }
    return shard_of;
  });
}

[[noreturn]] void fail_without_weights(std::span<const std::string> names) {
  for (const std::string& name : names) {
    const fs::path extension = fs::path(name).extension();
    if ((extension == ".bin" && name != "training_args.bin") || extension == ".pth" ||
        extension == ".pt") {
      fail(
          "the weights are only in pickle files ({}), which can run code when read; if you trust "
          "them, load the model in transformers and call save_pretrained, which writes safetensors",
          name);
    }
  }
  fail("there are no model weights (*.safetensors)");
}

struct Shards {
  std::set<std::string> names;
  ShardOfTensor index;
};

Shards find_shards(const fs::path& folder, std::span<const std::string> names) {
  Shards shards;
  auto index = std::ranges::find(names, kUsualIndex);
  if (index == names.end()) {
    index = std::ranges::find_if(names, [](const std::string& name) {
      return name.ends_with(kSafetensorsIndexEnding) && !name.starts_with("consolidated");
    });
  }
  if (index != names.end()) shards.index = read_index(folder / *index);
  for (const auto& [tensor, shard] : shards.index) shards.names.insert(shard);
  // An index that ignores the single file is left over from an earlier save.
  const std::string single(kSafetensorsFile);
  if (std::ranges::contains(names, single) && !shards.names.contains(single)) return {{single}, {}};
  if (shards.names.empty()) {
    // Mistral publishes each model twice, and only its own code reads the consolidated copy.
    std::ranges::copy_if(names, std::inserter(shards.names, shards.names.end()),
                         [](const std::string& name) {
                           return name.ends_with(kExtension) && !name.starts_with("consolidated") &&
                                  !name.starts_with("adapter_") && !name.starts_with('.');
                         });
  }
  if (shards.names.empty()) with_context(folder.string(), [&] { fail_without_weights(names); });
  return shards;
}

std::string make_header(std::span<const TensorInfo> tensors,
                        const SafetensorsWriter::Notes& notes) {
  Json entries = {{"__metadata__", notes}};
  entries["__metadata__"]["format"] = "pt";
  Index offset = 0;
  for (const TensorInfo& tensor : tensors) {
    entries[tensor.name] = {{"dtype", tensor.format->name},
                            {"shape", std::vector(tensor.shape.rbegin(), tensor.shape.rend())},
                            {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = entries.dump();
  text.resize(round_up(std::ssize(text), sizeof(Index)), ' ');
  std::string header;
  append_bytes<Index>(header, std::ssize(text));
  return header + text;
}

}  // namespace

const Format* raw_format(std::string_view dtype) {
  static constexpr std::array kBytes{Format{"U8", 0, Storage::kBlocks, 1, 1},
                                     Format{"F8_E4M3", 0, Storage::kBlocks, 1, 1}};
  for (const std::span<const Format> formats :
       {std::span<const Format>(kBytes), {kOpaqueFormats}}) {
    const auto found = std::ranges::find(formats, dtype, &Format::name);
    if (found != formats.end()) return &*found;
  }
  return nullptr;
}

std::vector<SafeTensor> read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return with_context(path.string(), [&] { return parse_safetensors(file); });
}

std::vector<std::string> shard_names(const fs::path& folder, std::span<const std::string> names) {
  const Shards shards = find_shards(folder, names);
  return {shards.names.begin(), shards.names.end()};
}

std::vector<SafeTensor> read_safetensors_folder(const fs::path& folder) {
  const Shards shards = find_shards(folder, names_in(folder));
  std::vector<std::string> missing;
  std::ranges::copy_if(shards.names, std::back_inserter(missing),
                       [&](const std::string& name) { return !is_present(folder / name); });
  if (!missing.empty()) fail("{}: missing shards: {}", folder.string(), fmt::join(missing, ", "));

  std::vector<SafeTensor> tensors;
  std::set<std::string> found;
  for (const std::string& shard : shards.names) {
    for (SafeTensor& tensor : read_safetensors(folder / shard)) {
      const auto listed = shards.index.find(tensor.name);
      if (listed != shards.index.end() && listed->second != shard) continue;
      if (!found.insert(tensor.name).second) {
        fail("{}: tensor {} is in another file too", (folder / shard).string(), tensor.name);
      }
      tensors.push_back(std::move(tensor));
    }
  }
  for (const auto& [name, shard] : shards.index) {
    if (!found.contains(name)) {
      fail("{}: lacks tensor {}, which the index puts there", (folder / shard).string(), name);
    }
  }
  return tensors;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& folder, std::vector<TensorInfo> tensors,
                                     Index shard_size, const Notes& notes)
    : TensorWriter(std::move(tensors)) {
  const auto shards = divide(shard_size);
  ShardOfTensor shard_of;
  Index total_size = 0;
  for (Index i = 0; i < std::ssize(shards); ++i) {
    const fs::path name = part_path(kSafetensorsFile, i, std::ssize(shards));
    add_file(folder / name, make_header(shards[i], notes), shards[i].size(), 1);
    for (const TensorInfo& tensor : shards[i]) {
      shard_of[tensor.name] = name;
      total_size += tensor.bytes();
    }
  }
  if (shards.size() > 1) {
    write_json(folder / kUsualIndex,
               {{"metadata", {{"total_size", total_size}}}, {"weight_map", shard_of}});
  }
}

}  // namespace bitmill
