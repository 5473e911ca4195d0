#include "containers/tensor_writer.h"

#include <cassert>

#include "base/half.h"
#include "base/parallel.h"
#include "formats/opaque.h"

namespace bitmill {
namespace {

float largest_value(const Format& format) {
  if (format.storage == Storage::kF16) return kLargestHalf;
  if (format.storage == Storage::kBF16) return BFloat16{0x7F7F}.value();
  return std::numeric_limits<float>::max();
}

}  // namespace

std::vector<std::span<const TensorInfo>> TensorWriter::divide(Index limit) const {
  std::vector<std::span<const TensorInfo>> runs;
  auto start = tensors_.begin();
  Index filled = 0;
  for (auto tensor = start; tensor != tensors_.end(); ++tensor) {
    if (limit > 0 && tensor != start && filled + tensor->bytes() > limit) {
      runs.emplace_back(start, tensor);
      start = tensor;
      filled = 0;
    }
    filled += tensor->bytes();
  }
  runs.emplace_back(start, tensors_.end());
  return runs;
}

void TensorWriter::add_file(const std::filesystem::path& path, std::string_view header,
                            std::size_t count, Index alignment) {
  Index size = std::ssize(header);
  for (std::size_t i = 0; i < count; ++i) {
    const Index tensor_bytes = tensors_[slots_.size()].bytes();
    slots_.push_back({files_.size(), size});
    size += round_up(tensor_bytes, alignment);
  }
  if (files_.empty()) path_ = path;
  std::error_code absent;
  const bool was_there =
      std::filesystem::file_size(path, absent) == static_cast<std::uintmax_t>(size);
  resumes_ = resumes_ && was_there;
  using Existing = OutputFile::Existing;
  const OutputFile& file =
      files_.emplace_back(path, was_there ? Existing::kKeep : Existing::kDiscard);
  bytes_ += size;
  holes_ += size - bytes_on_disk(path);
  require_free_space(path, holes_);  // The files before this one are still only holes.
  file.reserve(size);
  file.write_at(0, std::as_bytes(std::span(header)));
}

void TensorWriter::write_rows(std::size_t tensor_index, Index first_row,
                              std::span<const std::byte> rows) const {
  const Index start = first_row * tensors_[tensor_index].row_bytes();
  assert(start + std::ssize(rows) <= tensors_[tensor_index].bytes());
  const Slot& slot = slots_[tensor_index];
  files_[slot.file].write_at(slot.offset + start, rows);
}

void TensorWriter::flush() const {
  for (const OutputFile& file : files_) file.flush();
}

std::vector<Tensor> TensorWriter::read_back() const {
  std::vector<std::shared_ptr<const MappedFile>> maps;
  for (const OutputFile& file : files_)
    maps.push_back(std::make_shared<const MappedFile>(file.path()));
  std::vector<Tensor> tensors;
  for (const TensorInfo& info : tensors_) {
    const Slot& slot = slots_[tensors.size()];
    const Index row_bytes = info.format->is_trellis() ? info.bytes() : info.row_bytes();
    tensors.push_back({info, mapped_rows(maps[slot.file], slot.offset, row_bytes, info.name)});
  }
  return tensors;
}

void copy_tensor(const Tensor& source, const TensorWriter& writer, std::size_t index) {
  const TensorInfo& target = writer.tensors()[index];
  assert(target.shape == source.shape && (target.format != source.format || !source.column_order));
  assert(target.format == source.format || target.format->is_float());
  constexpr Index kSlabValues = 1 << 18;
  const Index slab_rows = ceil_div(kSlabValues, source.cols());
  parallel_ranges(source.rows(), slab_rows, [&](Index first, Index count) {
    thread_local Buffer<float> floats;
    thread_local Buffer<std::byte> rounded;
    const std::span values(floats.at_least(count * source.cols()), count * source.cols());
    const Index size = count * target.row_bytes();
    const auto stored = source.read(first, count);
    if (!is_opaque(*target.format)) {
      source.decode(stored.get(), first, {values.data(), count, source.cols()},
                    largest_value(*target.format));
    }
    if (target.format == source.format) {
      writer.write_rows(index, first, std::span(stored.get(), size));
    } else {
      store_floats(*target.format, values, rounded.at_least(size));
      writer.write_rows(index, first, std::span(rounded.data(), size));
    }
  });
}

}  // namespace bitmill
