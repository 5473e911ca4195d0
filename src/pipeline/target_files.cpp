#include "pipeline/target_files.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "methods/trellis_coding.h"
#include "model/hf_order.h"
#include "pipeline/plan.h"
#include "pipeline/row_batches.h"

namespace bitmill {

TargetFiles::TargetFiles(const Checkpoint& source, std::vector<const TensorWriter*> writers,
                         const WorkFolder& work, std::string record, ScaleSearch search)
    : source_(source),
      writers_(std::move(writers)),
      work_(work),
      record_(std::move(record)),
      search_(search) {
  // Until a save has been timed, it is taken to be slow in proportion to the file.
  seconds_to_wait_ = std::clamp(static_cast<double>(writers_[0]->bytes()) / 1e8, 0.1, 5.0);
  const std::optional<Json> earlier = work_.recall(record_);
  if (earlier && std::ranges::all_of(writers_, &TensorWriter::resumes)) {
    written_ = WorkFolder::numbers<std::uint8_t>(*earlier);
  }
  written_.resize(source.tensors.size());
  if (earlier) save();
}

void TargetFiles::save() {
  const Stopwatch clock;
  for (const TensorWriter* writer : writers_) writer->flush();
  work_.keep(record_, WorkFolder::binary(written_));
  seconds_to_wait_ = std::max(seconds_to_wait_, 20 * clock.seconds());
  since_saving_ = {};
}

void TargetFiles::finish(std::size_t tensor) {
  written_[tensor] = 1;
  if (since_saving_.seconds() > seconds_to_wait_) save();
}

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
    if (!destination.grid) destination.grid = make_grid(*format, search_);
    destination.writers.push_back(writer);
    destinations.limit = std::min(destinations.limit, format->largest_value());
  }

  return destinations;
}

void TargetFiles::write(std::size_t tensor, std::span<const Rounding* const> roundings) {
  write_matrices(tensor, source_.tensors[tensor], roundings, start(tensor));
  finish(tensor);
}

void TargetFiles::write(std::size_t tensor, const Tensor& values, const Rounding& rounding,
                        const RowFeedback* rows) {
  const Destinations destinations = start(tensor);
  if (rows == nullptr || destinations.by_format.empty()) {
    write_matrices(tensor, values, std::array{&rounding}, destinations);
    return finish(tensor);
  }
  const Matrix matrix = read_matrix(values, destinations.limit);
  for (const auto& [format, destination] : destinations.by_format) {
    std::vector<std::byte> bytes(format->bytes_for(values.elements()));
    rows->quantize(rounding, *destination.grid, matrix.view(), bytes.data());
    for (const TensorWriter* writer : destination.writers) writer->write_rows(tensor, 0, bytes);
  }
  finish(tensor);
}

void TargetFiles::write_trellis(std::size_t tensor, const Tensor& values, ConstMatrixView hessian,
                                Damping damping) {
  const Format& format = *writers_[0]->tensors()[tensor].format;
  const HfOrder order(source_, values.name);
  const std::vector<Index> cols = order.columns();
  Matrix ordered(hessian.rows, hessian.cols);
  parallel_for(hessian.rows, [&](Index row) {
    for (Index col = 0; col < hessian.cols; ++col)
      ordered[row][col] = hessian[cols[row]][cols[col]];
  });
  const Matrix matrix = read_matrix(order.apply(values), format.largest_value());
  writers_[0]->write_rows(tensor, 0, with_context(values.source->origin(), [&] {
                            return code_trellis(matrix.view(), ordered.view(), damping,
                                                format.trellis_bits);
                          }));
  finish(tensor);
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
