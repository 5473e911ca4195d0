#pragma once

#include <limits>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "containers/tensor_writer.h"
#include "methods/row_feedback.h"
#include "model/checkpoint.h"

namespace bitmill {

// Files that are written from one source by one method. Each tensor is read once for all of them,
// and rounded once for those that give it the same type.
class TargetFiles {
 public:
  // The source, and each writer, must outlive this.
  explicit TargetFiles(const Checkpoint& source)
      : source_(source), written_(source.tensors.size()) {}

  // Its tensors are the source's, in the same order.
  void add(const TensorWriter& writer) { writers_.push_back(&writer); }
  bool empty() const { return writers_.empty(); }

  bool is_written(std::size_t tensor) const { return written_[tensor]; }
  // Those of the grids that a tensor is to be rounded on.
  std::set<Index> tiles(std::size_t tensor) const;

  // Writes a tensor to every file. It may be several matrices, one for each expert; `roundings`
  // has a method for each of them, or one for all.
  void write(std::size_t tensor, std::span<const Rounding* const> roundings);
  // For one matrix, which may also get feedback across its `rows`. Where it is rounded, `values`
  // take the place of the source's.
  void write(std::size_t tensor, const Tensor& values, const Rounding& rounding,
             const RowFeedback* rows);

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
  static void write_matrices(std::size_t tensor, const Tensor& source,
                             std::span<const Rounding* const> roundings, const Destinations& all);

  const Checkpoint& source_;
  std::vector<const TensorWriter*> writers_;
  std::vector<bool> written_;
};

}  // namespace bitmill
