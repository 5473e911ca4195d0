#include "pipeline/target_files.h"

#include <algorithm>
#include <limits>
#include <map>

#include "pipeline/quantized_copy.h"

namespace bitmill {

TargetFiles::File::File(Plan plan, const std::filesystem::path& path, bool replace,
                        Index split_size)
    : plan(std::move(plan)),
      output(path, replace),
      writer(output, this->plan.metadata, this->plan.tensors, split_size) {}

void TargetFiles::add(Plan plan, const std::filesystem::path& path, bool replace,
                      Index split_size) {
  files_.emplace_back(std::move(plan), path, replace, split_size);
}

bool TargetFiles::needs_rounding(std::size_t tensor, const File& file) const {
  const Format* format = file.plan.tensors[tensor].format;
  return !format->is_float() && format != source_.tensors[tensor].format;
}

bool TargetFiles::needs_rounding(std::size_t tensor) const {
  return std::any_of(files_.begin(), files_.end(),
                     [&](const File& file) { return needs_rounding(tensor, file); });
}

void TargetFiles::write(std::size_t tensor, std::span<const Rounding* const> roundings) {
  struct Destination {
    std::unique_ptr<Grid> grid;
    std::vector<const GgufWriter*> writers;
  };
  const Tensor& source = source_.tensors[tensor];
  std::map<const Format*, Destination> destinations;
  float limit = std::numeric_limits<float>::max();
  for (const File& file : files_) {
    if (!needs_rounding(tensor, file)) {
      copy_tensor(source, file.writer, tensor);
      continue;
    }
    const Format* format = file.plan.tensors[tensor].format;
    Destination& destination = destinations[format];
    if (!destination.grid) destination.grid = make_grid(*format);
    destination.writers.push_back(&file.writer);
    limit = std::min(limit, format->largest_value());
  }
  written_[tensor] = true;
  if (destinations.empty()) return;

  const Index rows = source.rows() / std::ssize(roundings);
  for (Index matrix = 0; matrix < std::ssize(roundings); ++matrix) {
    each_slab(source, matrix * rows, rows, limit, [&](Index first, ConstMatrixView values) {
      thread_local Buffer<std::byte> buffer;
      for (const auto& [format, destination] : destinations) {
        const Index size = values.rows * format->bytes_for(values.cols);
        const std::span bytes(buffer.at_least(size), size);
        roundings[matrix]->quantize(*destination.grid, values, bytes.data());
        for (const GgufWriter* writer : destination.writers)
          writer->write_rows(tensor, first, bytes);
      }
    });
  }
}

}  // namespace bitmill
