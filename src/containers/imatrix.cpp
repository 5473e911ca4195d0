#include "containers/imatrix.h"

#include <algorithm>
#include <cmath>

#include "containers/bytes.h"
#include "containers/gguf.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kSumsEnding = ".in_sum2";
constexpr std::string_view kCountsEnding = ".counts";
constexpr Index kLargestLegacyFile = Index{4} << 30;
constexpr Index kMostLegacyEntries = 1 << 17;

Index count_key(const Metadata& metadata, std::string_view key) {
  const Index value = metadata.integer(key).value_or(-1);
  if (!std::in_range<std::int32_t>(value) || value < 0) fail("{} is missing or out of range", key);
  return value;
}

Imatrix from_gguf(const GgufFile& file) {
  const auto* datasets = file.metadata.array<std::string>("imatrix.datasets");
  if (datasets == nullptr) fail("a GGUF file, but not an importance matrix");
  Imatrix imatrix;
  imatrix.datasets = *datasets;
  imatrix.chunk_count = count_key(file.metadata, "imatrix.chunk_count");
  imatrix.chunk_size = count_key(file.metadata, "imatrix.chunk_size");
  for (const Tensor& tensor : file.tensors) {
    const bool is_sums = tensor.name.ends_with(kSumsEnding);
    if (!is_sums && !tensor.name.ends_with(kCountsEnding)) continue;
    if (tensor.format->storage != Storage::kF32) fail("tensor {} is not F32", tensor.name);
    ImatrixEntry& entry = imatrix.entries[tensor.name.substr(0, tensor.name.rfind('.'))];
    std::vector<float>& values = is_sums ? entry.sums : entry.counts;
    values.resize(tensor.elements());
    dequantize(*tensor.format, tensor.read(0, tensor.rows()).get(), values);
  }
  return imatrix;
}

Imatrix from_legacy(std::span<const std::byte> bytes) {
  refuse_lfs_pointer(as_text(bytes));
  ByteReader reader(bytes, kLargestLegacyFile);
  Imatrix imatrix;
  const auto chunk_size = static_cast<float>(imatrix.chunk_size);
  const auto entry_count = reader.next<std::int32_t>();
  if (entry_count < 1 || entry_count > kMostLegacyEntries) fail("not an importance matrix");
  for (Index i = 0; i < entry_count; ++i) {
    const std::string name = reader.next_text<std::int32_t>();
    if (imatrix.entries.contains(name)) fail("entry {:.100} appears twice", name);
    ImatrixEntry& entry = imatrix.entries[name];
    // The values are means times the number of chunks, or plain means if that is zero.
    entry.counts = {static_cast<float>(std::max(reader.next<std::int32_t>(), 1)) * chunk_size};
    const auto values = reader.take(reader.next<std::int32_t>(), sizeof(float));
    for (std::size_t at = 0; at < values.size(); at += sizeof(float)) {
      entry.sums.push_back(read_as<float>(&values[at]) * chunk_size);
    }
  }
  if (reader.left() > 0) imatrix.chunk_count = std::max(reader.next<std::int32_t>(), 0);
  if (reader.left() > 0) imatrix.datasets = {reader.next_text<std::int32_t>()};
  return imatrix;
}

Imatrix checked(Imatrix imatrix) {
  if (imatrix.entries.empty()) fail("the importance matrix has no entries");
  const auto is_sound = [](float value) { return std::isfinite(value) && value >= 0; };
  for (const auto& [name, entry] : imatrix.entries) {
    if (entry.sums.empty() || entry.counts.empty() ||
        entry.sums.size() % entry.counts.size() != 0) {
      fail("entry {:.100} has {} sums for {} counts", name, entry.sums.size(), entry.counts.size());
    }
    if (!std::ranges::all_of(entry.counts, is_sound) ||
        !std::ranges::all_of(entry.sums, is_sound) ||
        !std::ranges::all_of(entry.importance(), is_sound)) {
      fail("entry {:.100} has a value that is negative or not finite", name);
    }
  }
  return imatrix;
}

void write_gguf_form(const fs::path& path, const Imatrix& imatrix) {
  Metadata metadata;
  metadata.set("general.type", std::string("imatrix"));
  // llama.cpp refuses an empty list.
  metadata.set("imatrix.datasets",
               imatrix.datasets.empty() ? std::vector<std::string>{"unknown"} : imatrix.datasets);
  metadata.set("imatrix.chunk_count", static_cast<std::uint32_t>(imatrix.chunk_count));
  metadata.set("imatrix.chunk_size", static_cast<std::uint32_t>(imatrix.chunk_size));
  const Format* f32 = &float_format(Storage::kF32);
  std::vector<TensorInfo> tensors;
  for (const auto& [name, entry] : imatrix.entries) {
    const Index experts = std::ssize(entry.counts);
    tensors.push_back(
        {name + std::string(kSumsEnding), {std::ssize(entry.sums) / experts, experts}, f32});
    tensors.push_back({name + std::string(kCountsEnding), {1, experts}, f32});
  }
  const GgufWriter writer(path, metadata, std::move(tensors));
  std::size_t index = 0;
  for (const auto& [name, entry] : imatrix.entries) {
    writer.write_rows(index++, 0, std::as_bytes(std::span(entry.sums)));
    writer.write_rows(index++, 0, std::as_bytes(std::span(entry.counts)));
  }
}

void write_legacy_form(const fs::path& path, const Imatrix& imatrix) {
  std::string bytes;
  const auto put_count = [&](auto count) { append_bytes(bytes, static_cast<std::int32_t>(count)); };
  const auto put_text = [&](const std::string& text) {
    put_count(text.size());
    bytes += text;
  };
  const auto chunk_size = static_cast<float>(std::max<Index>(imatrix.chunk_size, 1));
  put_count(imatrix.entries.size());
  for (const auto& [name, entry] : imatrix.entries) {
    const float chunks =
        std::clamp(std::ceil(std::ranges::max(entry.counts) / chunk_size), 1.0F, 0x1p30F);
    put_text(name);
    put_count(chunks);
    put_count(entry.sums.size());
    for (const float mean : entry.importance()) append_bytes(bytes, mean * chunks);
  }
  put_count(imatrix.chunk_count);
  put_text(imatrix.datasets.empty() ? "" : imatrix.datasets.back());
  write_file(path, bytes);
}

}  // namespace

std::vector<float> ImatrixEntry::importance() const {
  std::vector<float> means(sums.size());
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const float count = counts[i / (sums.size() / counts.size())];
    means[i] = count > 0 ? sums[i] / count : 1;
  }
  return means;
}

void Imatrix::merge(const Imatrix& other) {
  if (entries.empty()) chunk_size = other.chunk_size;
  for (const auto& [name, added] : other.entries) {
    const auto [position, is_new] = entries.emplace(name, added);
    if (is_new) continue;
    auto& [sums, counts] = position->second;
    // The legacy form has one count for all the experts.
    if (counts.size() == 1) counts = std::vector(added.counts.size(), counts[0]);
    if (sums.size() != added.sums.size() ||
        (added.counts.size() != 1 && added.counts.size() != counts.size())) {
      fail("the importance matrices are of different models: their {} differ in shape", name);
    }
    std::ranges::transform(sums, added.sums, sums.begin(), std::plus());
    for (std::size_t i = 0; i < counts.size(); ++i) {
      counts[i] += added.counts[i % added.counts.size()];
    }
  }
  datasets.insert(datasets.end(), other.datasets.begin(), other.datasets.end());
  chunk_count += ceil_div(other.chunk_count * other.chunk_size, std::max<Index>(chunk_size, 1));
}

Imatrix read_imatrix(const fs::path& path) {
  const MappedFile file(path);
  if (!as_text(file.bytes()).starts_with(kGgufMagic)) {
    return with_context(path.string(), [&] { return checked(from_legacy(file.bytes())); });
  }
  const GgufFile gguf = read_gguf(path);
  return with_context(path.string(), [&] { return checked(from_gguf(gguf)); });
}

void write_imatrix(const fs::path& path, const Imatrix& imatrix, ImatrixForm form) {
  if (form == ImatrixForm::kGguf) {
    write_gguf_form(path, imatrix);
  } else {
    write_legacy_form(path, imatrix);
  }
}

}  // namespace bitmill
