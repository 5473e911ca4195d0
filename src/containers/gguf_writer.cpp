#include <cassert>

#include "containers/bytes.h"
#include "containers/gguf.h"
#include "containers/gguf_types.h"

namespace bitmill {
namespace {

constexpr std::uint32_t kVersion = 3;

template <class T>
void put(std::string& header, const T& value) {
  append_bytes(header, value);
}

void put(std::string& header, const std::string& text) {
  put<Index>(header, std::ssize(text));
  header += text;
}

template <class T>
void put(std::string& header, const std::vector<T>& items) {
  put<Index>(header, std::ssize(items));
  for (const T& item : items) put(header, item);
}

void put_entry(std::string& header, const std::string& key, const Metadata::Value& value) {
  put(header, key);
  if (value.index() >= kGgufScalarKinds) put(header, kGgufArray);
  put(header, gguf_scalar_type(value.index()));
  std::visit([&](const auto& held) { put(header, held); }, value);
}

void put_tensor(std::string& header, const TensorInfo& tensor, Index offset) {
  assert(std::ssize(tensor.shape) <= kGgufMostDimensions && tensor.format->fits(tensor.cols()));
  if (std::ssize(tensor.name) > kGgufLongestName) {
    fail("tensor {}: GGUF allows names of at most {} bytes", tensor.name, kGgufLongestName);
  }
  put(header, tensor.name);
  put(header, static_cast<std::uint32_t>(tensor.shape.size()));
  for (const Index dimension : tensor.shape) put(header, dimension);
  put(header, tensor.format->gguf_type);
  put(header, offset);
}

// `layout` has the keys that only the writer may set.
std::string make_header(const Metadata& metadata, const Metadata& layout,
                        std::span<const TensorInfo> tensors) {
  std::vector<const Metadata::Entry*> entries;
  for (const auto& entry : metadata.entries()) {
    const bool is_layout = entry.first == "general.alignment" || entry.first.starts_with("split.");
    if (!is_layout) entries.push_back(&entry);
  }
  for (const auto& entry : layout.entries()) entries.push_back(&entry);

  std::string header(kGgufMagic);
  put(header, kVersion);
  put<Index>(header, std::ssize(tensors));
  put<Index>(header, std::ssize(entries));
  for (const auto* entry : entries) put_entry(header, entry->first, entry->second);
  Index offset = 0;
  for (const TensorInfo& tensor : tensors) {
    put_tensor(header, tensor, offset);
    offset += round_up(tensor.bytes(), kGgufAlignment);
  }
  header.resize(round_up(std::ssize(header), kGgufAlignment));
  return header;
}

}  // namespace

GgufWriter::GgufWriter(const std::filesystem::path& path, const Metadata& metadata,
                       std::vector<TensorInfo> tensors)
    : TensorWriter(std::move(tensors)) {
  lay_out(path, metadata, divide(0));
}

GgufWriter::GgufWriter(StagedOutput& output, const Metadata& metadata,
                       std::vector<TensorInfo> tensors, Index split_size)
    : TensorWriter(std::move(tensors)) {
  output.split(std::ssize(divide(split_size)));
  lay_out(output.path(), metadata, divide(split_size));
}

GgufWriter::GgufWriter(StagedOutput& output, const Metadata& metadata,
                       std::vector<TensorInfo> tensors, std::span<const Index> part_sizes)
    : TensorWriter(std::move(tensors)) {
  std::vector<std::span<const TensorInfo>> parts;
  std::span<const TensorInfo> left = this->tensors();
  for (const Index size : part_sizes) {
    parts.push_back(left.first(size));
    left = left.subspan(size);
  }
  assert(left.empty());
  output.split(std::ssize(parts));
  lay_out(output.path(), metadata, parts);
}

void GgufWriter::lay_out(const std::filesystem::path& path, const Metadata& metadata,
                         const std::vector<std::span<const TensorInfo>>& parts) {
  const Index count = std::ssize(parts);
  if (count > UINT16_MAX) fail("a GGUF cannot have {} parts; raise --split-size", count);
  const Metadata none;
  for (Index i = 0; i < count; ++i) {
    Metadata layout;
    if (count > 1) {
      layout.set("split.no", static_cast<std::uint16_t>(i));
      layout.set("split.count", static_cast<std::uint16_t>(count));
      layout.set("split.tensors.count", static_cast<std::int32_t>(tensors().size()));
    }
    add_file(part_path(path, i, count), make_header(i == 0 ? metadata : none, layout, parts[i]),
             parts[i].size(), kGgufAlignment);
  }
}

Index gguf_size(const Metadata& metadata, std::span<const TensorInfo> tensors) {
  Index size = std::ssize(make_header(metadata, {}, tensors));
  for (const TensorInfo& tensor : tensors) size += round_up(tensor.bytes(), kGgufAlignment);
  return size;
}

}  // namespace bitmill
