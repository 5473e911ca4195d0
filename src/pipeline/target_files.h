#pragma once

#include <set>
#include <span>
#include <vector>

#include "containers/tensor_writer.h"
#include "methods/rounding.h"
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

 private:
  const Checkpoint& source_;
  std::vector<const TensorWriter*> writers_;
  std::vector<bool> written_;
};

}  // namespace bitmill
