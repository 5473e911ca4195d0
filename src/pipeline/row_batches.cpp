#include "pipeline/row_batches.h"

#include <mutex>

#include "base/parallel.h"
#include "formats/grid.h"
#include "methods/statistics.h"

namespace bitmill {

void each_batch(const Tensor& tensor, Index first, Index count, Index step, float limit,
                const std::function<void(Index, ConstMatrixView)>& visit) {
  const auto read_and_visit = [&](Index start, Index rows) {
    thread_local Matrix storage;
    storage.reshape(rows, tensor.cols());
    const MatrixView values = storage.view();
    parallel_ranges(rows, kSlabRows, [&](Index row, Index slab_rows) {
      tensor.read_floats(first + start + row, values.row_range(row, slab_rows), limit);
    });
    visit(first + start, values);
  };
  if (step == kSlabRows) return parallel_ranges(count, step, read_and_visit);
  for (Index start = 0; start < count; start += step)
    read_and_visit(start, std::min(step, count - start));
}

Matrix read_matrix(const Tensor& tensor, float limit) {
  Matrix matrix(tensor.rows(), tensor.cols());
  parallel_ranges(matrix.rows(), kSlabRows, [&](Index first, Index count) {
    tensor.read_floats(first, matrix.view().row_range(first, count), limit);
  });
  return matrix;
}

std::vector<float> column_peaks(const Tensor& tensor) {
  std::vector<float> peaks(tensor.cols());
  std::mutex mutex;
  each_batch(tensor, 0, tensor.rows(), kSlabRows, std::numeric_limits<float>::max(),
             [&](Index, ConstMatrixView values) {
               std::vector<float> own(values.cols);
               raise_peaks(values, own);
               const std::scoped_lock lock(mutex);
               raise_peaks({own.data(), 1, values.cols}, peaks);
             });
  return peaks;
}

}  // namespace bitmill
