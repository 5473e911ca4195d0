#pragma once

#include <limits>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "base/progress.h"
#include "containers/tensor_writer.h"
#include "methods/row_feedback.h"
#include "model/checkpoint.h"
#include "pipeline/work_folder.h"

namespace bitmill {

// Files that are written from one source by one method. Each tensor is read once for all of them,
// and rounded once for those that give it the same type.
class TargetFiles {
 public:
  // The source, the work folder and each writer must outlive this. A writer's tensors are the
  // source's, in the same order. Those that an earlier run finished under `record` count as
  // written.
  TargetFiles(const Checkpoint& source, std::vector<const TensorWriter*> writers,
              const WorkFolder& work, std::string record, ScaleSearch search);

  bool is_complete() const { return !std::ranges::contains(written_, 0); }

  std::size_t index_of(const std::string& name) const {
    return &source_.at(name) - source_.tensors.data();
  }
  bool is_written(std::size_t tensor) const { return written_[tensor] != 0; }
  // A trellis is in no file that shares its work with another.
  bool wants_trellis(std::size_t tensor) const {
    return writers_[0]->tensors()[tensor].format->is_trellis();
  }
  // Those of the grids that a tensor is to be rounded on.
  std::set<Index> tiles(std::size_t tensor) const;

  // Writes a tensor to every file. It may be several matrices, one for each expert; `roundings`
  // has a method for each of them, or one for all.
  void write(std::size_t tensor, std::span<const Rounding* const> roundings);
  // For one matrix, which may also get feedback across its `rows`. Where it is rounded, `values`
  // take the place of the source's.
  void write(std::size_t tensor, const Tensor& values, const Rounding& rounding,
             const RowFeedback* rows);
  // `hessian` is whole, and on the host.
  void write_trellis(std::size_t tensor, const Tensor& values, ConstMatrixView hessian,
                     Damping damping);

  // Records what has been written, which otherwise happens as often as costs little.
  void save();

 private:
  struct Destination {
    std::unique_ptr<Grid> grid;
    std::vector<const TensorWriter*> writers;
  };
  struct Destinations {
    std::map<const Format*, Destination> by_format;
    float limit = std::numeric_limits<float>::max();  // Of the size of a value.
  };

  // Writes the tensor wherever it is not rounded, and returns the rest.
  Destinations start(std::size_t tensor);
  void finish(std::size_t tensor);
  static void write_matrices(std::size_t tensor, const Tensor& source,
                             std::span<const Rounding* const> roundings, const Destinations& all);

  const Checkpoint& source_;
  std::vector<const TensorWriter*> writers_;
  const WorkFolder& work_;
  std::string record_;
  ScaleSearch search_;
  std::vector<std::uint8_t> written_;
  Stopwatch since_saving_;
  double seconds_to_wait_;
};

}  // namespace bitmill
