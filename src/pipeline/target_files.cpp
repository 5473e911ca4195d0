#include "pipeline/target_files.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "pipeline/plan.h"
#include "pipeline/row_batches.h"

namespace bitmill {

std::set<Index> TargetFiles::tiles(std::size_t tensor) const {
  std::set<Index> tiles;
  for (const TensorWriter* writer : writers_) {
    const TensorInfo& target = writer->tensors()[tensor];
    if (is_rounded(source_.tensors[tensor], target))
      tiles.insert(make_grid(*target.format)->tile());
  }
  return tiles;
}

TargetFiles::Destinations TargetFiles::start(std::size_t tensor) {
  const Tensor& source = source_.tensors[tensor];
  Destinations destinations;
  for (const TensorWriter* writer : writers_) {
    if (!is_rounded(source, writer->tensors()[tensor])) {
      copy_tensor(source, *writer, tensor);
      continue;
    }
    const Format* format = writer->tensors()[tensor].format;
    Destination& destination = destinations.by_format[format];
    if (!destination.grid) destination.grid = make_grid(*format);
    destination.writers.push_back(writer);
    destinations.limit = std::min(destinations.limit, format->largest_value());
  }
  written_[tensor] = true;
  return destinations;
}

void TargetFiles::write(std::size_t tensor, std::span<const Rounding* const> roundings) {
  write_matrices(tensor, source_.tensors[tensor], roundings, start(tensor));
}

void TargetFiles::write(std::size_t tensor, const Tensor& values, const Rounding& rounding,
                        const RowFeedback* rows) {
  const Destinations destinations = start(tensor);
  if (rows == nullptr || destinations.by_format.empty()) {
    return write_matrices(tensor, values, std::array{&rounding}, destinations);
  }
  Matrix matrix(values.rows(), values.cols());
  parallel_ranges(matrix.rows(), kSlabRows, [&](Index first, Index count) {
    values.read_floats(first, matrix.view().row_range(first, count), destinations.limit);
  });
  for (const auto& [format, destination] : destinations.by_format) {
    std::vector<std::byte> bytes(format->bytes_for(values.elements()));
    rows->quantize(rounding, *destination.grid, matrix.view(), bytes.data());
    for (const TensorWriter* writer : destination.writers) writer->write_rows(tensor, 0, bytes);
  }
}

void TargetFiles::write_matrices(std::size_t tensor, const Tensor& source,
                                 std::span<const Rounding* const> roundings,
                                 const Destinations& all) {
  const auto& destinations = all.by_format;
  if (destinations.empty()) return;
  const Index rows = source.rows() / std::ssize(roundings);
  for (Index matrix = 0; matrix < std::ssize(roundings); ++matrix) {
    Index step = kSlabRows;
    for (const auto& [format, destination] : destinations) {
      step = std::max(step, roundings[matrix]->rows_at_once(*destination.grid));
    }
    each_batch(source, matrix * rows, rows, step, all.limit,
               [&](Index first, ConstMatrixView values) {
                 thread_local Buffer<std::byte> buffer;
                 for (const auto& [format, destination] : destinations) {
                   const Index size = values.rows * format->bytes_for(values.cols);
                   const std::span bytes(buffer.at_least(size), size);
                   roundings[matrix]->quantize(*destination.grid, values, bytes.data());
                   for (const TensorWriter* writer : destination.writers)
                     writer->write_rows(tensor, first, bytes);
                 }
               });
  }
}

}  // namespace bitmill
