#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/matrix.h"
#include "formats/format.h"
#include "formats/input_rounding.h"

namespace bitmill {

// A tensor apart from its values.
struct TensorInfo {
  std::string name;
  std::vector<Index> shape;  // Row length first, as in GGUF.
  const Format* format = nullptr;
  InputRounding inputs{};

  Index cols() const { return shape.empty() ? 1 : shape[0]; }
  Index rows() const;  // Every dimension but the first, multiplied.
  Index elements() const { return rows() * cols(); }
  Index row_bytes() const { return format->bytes_for(cols()); }
  Index bytes() const;
  // What it takes in a model's file. That differs only for the formats of folder_formats.h.
  Index file_bytes() const;
};

// Where a tensor's rows come from: a mapped file, memory, or a rearrangement of another source.
class RowSource {
 public:
  virtual ~RowSource() = default;
  virtual std::shared_ptr<const std::byte> read(Index first, Index count) const = 0;
  // For messages: the file, and the tensor's name there.
  virtual std::string origin() const = 0;
  // For messages: the origin, and where the file keeps this value.
  virtual std::string locate(Index row, Index col) const;
};

struct Tensor : TensorInfo {
  std::shared_ptr<const RowSource> source;
  // The true column of each stored one, where blocks hold them in another order. Decoding undoes
  // it.
  std::shared_ptr<const std::vector<Index>> column_order{};

  // Rows [first, first + count), adjacent, in `format`, at any alignment. No copy is made where
  // the file holds them so; its pages leave the resident set when the pointer is dropped.
  // Safe from any thread.
  std::shared_ptr<const std::byte> read(Index first, Index count) const {
    return source->read(first, count);
  }

  // Decodes `values.rows` rows. A NaN, or a value larger in size than `limit`, is an Error that
  // gives its origin and position.
  void read_floats(Index first, MatrixView values,
                   float limit = std::numeric_limits<float>::max()) const;
  // The same, for rows that have been read already.
  void decode(const std::byte* stored, Index first, MatrixView values, float limit) const;
  // The whole tensor, likewise.
  std::vector<float> to_floats() const;
};

// Whether they have the same shape, format and bytes.
bool are_identical(const Tensor& one, const Tensor& other);

// The number of values in a shape from a file. Fails unless each dimension is positive and the
// count is small enough that no size in bytes can overflow.
Index checked_element_count(std::span<const Index> shape);

// Rows that lie one after another in `file`, from `offset` on. `name` is the tensor's name there.
std::shared_ptr<const RowSource> mapped_rows(std::shared_ptr<const MappedFile> file, Index offset,
                                             Index row_bytes, std::string name);

// A tensor that owns its bytes.
Tensor memory_tensor(TensorInfo info, std::vector<std::byte> bytes);
Tensor float_tensor(std::string name, std::vector<Index> shape, std::span<const float> values);

}  // namespace bitmill
