#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/matrix.h"
#include "formats/format.h"

namespace bitmill {

// A tensor apart from its values.
struct TensorInfo {
  std::string name;
  std::vector<Index> shape;  // Row length first, as in GGUF.
  const Format* format = nullptr;

  Index cols() const { return shape.empty() ? 1 : shape[0]; }
  Index rows() const;  // Every dimension but the first, multiplied.
  Index elements() const { return rows() * cols(); }
  Index row_bytes() const { return format->bytes_for(cols()); }
  Index bytes() const { return rows() * row_bytes(); }
};

// Where a tensor's rows come from: a mapped file, memory, or a rearrangement of another source.
class RowSource {
 public:
  virtual ~RowSource() = default;
  virtual std::shared_ptr<const std::byte> read(Index first, Index count) const = 0;
  // For messages: the file, and the tensor's name there.
  virtual std::string origin() const = 0;
};

struct Tensor : TensorInfo {
  std::shared_ptr<const RowSource> source;

  // Rows [first, first + count), adjacent, in `format`, at any alignment. No copy is made where
  // the file holds them so; its pages leave the resident set when the pointer is dropped.
  // Safe from any thread.
  std::shared_ptr<const std::byte> read(Index first, Index count) const {
    return source->read(first, count);
  }

  // Decodes `values.rows` rows. A NaN or infinity is an Error that gives its origin and position.
  void read_floats(Index first, MatrixView values) const;
  // The whole tensor, likewise.
  std::vector<float> to_floats() const;
};

}  // namespace bitmill
