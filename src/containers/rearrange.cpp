#include "containers/rearrange.h"

#include <algorithm>
#include <cassert>
#include <mutex>
#include <utility>

#include "base/parallel.h"
#include "formats/folder_formats.h"

namespace bitmill {
namespace {

// Rows that are made from another tensor's on each read.
class DerivedRows : public RowSource {
 public:
  DerivedRows(Tensor base, Index row_bytes) : base_(std::move(base)), row_bytes_(row_bytes) {}

  std::shared_ptr<const std::byte> read(Index first, Index count) const final {
    const auto memory = std::make_shared<Memory>(count * row_bytes_);
    fill(first, count, memory->data());
    return {memory, memory->data()};
  }
  std::string origin() const final { return base_.source->origin(); }

 protected:
  const Tensor& base() const { return base_; }
  Index row_bytes() const { return row_bytes_; }

 private:
  virtual void fill(Index first, Index count, std::byte* rows) const = 0;

  Tensor base_;
  Index row_bytes_;
};

class TransposedRows : public DerivedRows {
 public:
  using DerivedRows::DerivedRows;

  std::string locate(Index row, Index col) const override {
    const Index base_row = col;
    const Index base_col = row;
    return base().source->locate(base_row, base_col);
  }

 private:
  void fill(Index first, Index count, std::byte* rows) const override {
    const auto whole = borrow_whole(count);
    if (base().format->storage == Storage::kF32) {
      gather<std::uint32_t>(whole.get(), first, count, rows);
    } else {
      gather<std::uint16_t>(whole.get(), first, count, rows);
    }
  }

  // Any one row has a value on every page of the base. So the base is held until as many rows as
  // there are have been read, and its pages are mapped once a pass and not once a read.
  std::shared_ptr<const std::byte> borrow_whole(Index count) const {
    const std::lock_guard lock(mutex_);
    if (!whole_) {
      whole_ = base().read(0, base().rows());
      rows_left_ = base().cols();
    }
    rows_left_ -= count;
    return rows_left_ > 0 ? whole_ : std::move(whole_);
  }

  // A few base rows at a time, so that the lines being read stay in the first-level cache.
  template <class Value>
  void gather(const std::byte* whole, Index first, Index count, std::byte* rows) const {
    constexpr Index kTile = 8;
    constexpr Index kSize = sizeof(Value);
    const Index cols = base().rows();
    const Index stride = base().row_bytes();
    for (Index tile = 0; tile < cols; tile += kTile) {
      const Index end = std::min(tile + kTile, cols);
      for (Index row = 0; row < count; ++row) {
        for (Index col = tile; col < end; ++col) {
          write_as(rows + (row * cols + col) * kSize,
                   read_as<Value>(whole + col * stride + (first + row) * kSize));
        }
      }
    }
  }

  mutable std::mutex mutex_;
  mutable std::shared_ptr<const std::byte> whole_;
  mutable Index rows_left_ = 0;
};

// Reads each head as a table of `ways` lines, column by column.
class ShuffledHeads : public DerivedRows {
 public:
  ShuffledHeads(const Tensor& base, Index head_size, Index ways)
      : DerivedRows(base, base.row_bytes()), head_size_(head_size), ways_(ways) {}

  std::string locate(Index row, Index col) const override {
    return is_vector() ? base().source->locate(row, source_of(col))
                       : base().source->locate(source_of(row), col);
  }

 private:
  bool is_vector() const { return base().shape.size() == 1; }

  Index source_of(Index position) const {
    const Index within = position % head_size_;
    return position - within + within % ways_ * (head_size_ / ways_) + within / ways_;
  }

  void fill(Index first, Index count, std::byte* rows) const override {
    const Index start = first / head_size_ * head_size_;
    const Index end = is_vector() ? 1 : round_up(first + count, head_size_);
    const auto heads = base().read(start, end - start);
    const Index items = is_vector() ? count * base().cols() : count;
    const Index size = is_vector() ? base().format->block_bytes : base().row_bytes();
    for (Index i = 0; i < items; ++i) {
      std::memcpy(rows + i * size, heads.get() + (source_of(first + i) - start) * size, size);
    }
  }

  Index head_size_;
  Index ways_;
};

class PickedRows : public DerivedRows {
 public:
  PickedRows(const Tensor& base, SourceOf source_of)
      : DerivedRows(base, base.row_bytes()), source_of_(std::move(source_of)) {}

  std::string locate(Index row, Index col) const override {
    return base().source->locate(source_of_(row), col);
  }

 private:
  void fill(Index first, Index count, std::byte* rows) const override {
    const Index size = base().row_bytes();
    for (Index row = 0; row < count;) {
      const Index source = source_of_(first + row);
      Index run = 1;
      while (row + run < count && source_of_(first + row + run) == source + run) ++run;
      std::memcpy(rows + row * size, base().read(source, run).get(), run * size);
      row += run;
    }
  }

  SourceOf source_of_;
};

class AssembledRows : public DerivedRows {
 public:
  AssembledRows(Tensor base, Index row_bytes, AssembleRows assemble)
      : DerivedRows(std::move(base), row_bytes), assemble_(std::move(assemble)) {}

  std::string locate(Index row, Index col) const override {
    return base().source->locate(row, col);
  }

 private:
  void fill(Index first, Index count, std::byte* rows) const override {
    constexpr Index kTaskRows = 256;
    parallel_ranges(count, kTaskRows, [&](Index start, Index length) {
      assemble_(first + start, length, rows + start * row_bytes());
    });
  }

  AssembleRows assemble_;
};

class LaterRows : public RowSource {
 public:
  LaterRows(std::shared_ptr<const RowSource> base, Index skipped)
      : base_(std::move(base)), skipped_(skipped) {}

  std::shared_ptr<const std::byte> read(Index first, Index count) const override {
    return base_->read(skipped_ + first, count);
  }
  std::string origin() const override { return base_->origin(); }
  std::string locate(Index row, Index col) const override {
    return base_->locate(skipped_ + row, col);
  }

 private:
  std::shared_ptr<const RowSource> base_;
  Index skipped_;
};

class StackedRows : public RowSource {
 public:
  explicit StackedRows(std::vector<Tensor> matrices) : matrices_(std::move(matrices)) {}

  std::shared_ptr<const std::byte> read(Index first, Index count) const override {
    if (first % rows_ + count <= rows_) return matrices_[first / rows_].read(first % rows_, count);
    const Index row_bytes = matrices_[0].row_bytes();
    const auto memory = std::make_shared<Memory>(count * row_bytes);
    for (Index row = first; row < first + count;) {
      const Index length = std::min(rows_ - row % rows_, first + count - row);
      std::memcpy(memory->data() + (row - first) * row_bytes, read(row, length).get(),
                  length * row_bytes);
      row += length;
    }
    return {memory, memory->data()};
  }
  std::string origin() const override { return matrices_[0].source->origin(); }
  std::string locate(Index row, Index col) const override {
    return matrices_[row / rows_].source->locate(row % rows_, col);
  }

 private:
  std::vector<Tensor> matrices_;
  Index rows_ = matrices_[0].rows();
};

Tensor shuffled(Tensor tensor, Index head_size, Index ways) {
  assert(head_size % 2 == 0 && tensor.shape.back() % head_size == 0);
  if (tensor.shape.size() == 1 && !tensor.format->is_float()) tensor = decoded(tensor);
  tensor.source = std::make_shared<ShuffledHeads>(tensor, head_size, ways);
  return tensor;
}

}  // namespace

Tensor transposed(Tensor matrix) {
  assert(matrix.shape.size() == 2);
  if (!matrix.format->is_float()) matrix = decoded(matrix);
  matrix.source = std::make_shared<TransposedRows>(matrix, matrix.format->bytes_for(matrix.rows()));
  std::ranges::reverse(matrix.shape);
  return matrix;
}

Tensor transposed_words(Tensor words) {
  const Format* format = std::exchange(words.format, &float_format(Storage::kF32));
  words = transposed(std::move(words));
  words.format = format;
  return words;
}

Tensor interleave_head_halves(Tensor tensor, Index head_size) {
  return shuffled(std::move(tensor), head_size, 2);
}

Tensor separate_head_halves(Tensor tensor, Index head_size) {
  return shuffled(std::move(tensor), head_size, head_size / 2);
}

Tensor picked_rows(Tensor tensor, SourceOf source_of) {
  tensor.source = std::make_shared<PickedRows>(tensor, std::move(source_of));
  return tensor;
}

Tensor picked_columns(const Tensor& tensor, const SourceOf& source_of) {
  std::vector<Index> sources(tensor.cols());
  for (Index col = 0; col < tensor.cols(); ++col) sources[col] = source_of(col);
  if (!tensor.format->is_float()) {
    std::vector<Index> places(sources.size());
    for (Index col = 0; col < tensor.cols(); ++col) places[sources[col]] = col;
    std::vector<Index> order = places;
    for (Index i = 0; tensor.column_order && i < tensor.cols(); ++i)
      order[i] = places[(*tensor.column_order)[i]];
    Tensor picked = tensor;
    picked.column_order = std::make_shared<const std::vector<Index>>(std::move(order));
    return picked;
  }
  return computed(tensor, tensor.shape, [tensor, sources](Index first, MatrixView values) {
    Matrix stored(values.rows, values.cols);
    tensor.read_floats(first, stored.view());
    for (Index row = 0; row < values.rows; ++row) {
      for (Index col = 0; col < values.cols; ++col) values[row][col] = stored[row][sources[col]];
    }
  });
}

Tensor row_range(Tensor tensor, Index first, Index count) {
  assert(first + count <= tensor.rows());
  tensor.source = std::make_shared<LaterRows>(std::move(tensor.source), first);
  tensor.shape = {tensor.cols(), count};
  return tensor;
}

Tensor stacked(std::vector<Tensor> matrices) {
  if (std::ranges::any_of(matrices, [&](const Tensor& matrix) {
        return matrix.format != matrices[0].format || matrix.column_order;
      })) {
    for (Tensor& matrix : matrices) matrix = decoded(matrix);
  }
  Tensor stack = matrices[0];
  for (const Tensor& matrix : matrices) {
    // A stack has one scale for its inputs, which must clip none of them.
    const bool divides = stack.inputs.scale == InputRounding::Scale::kFloat8;
    if (divides == (matrix.inputs.factor < stack.inputs.factor))
      stack.inputs.factor = matrix.inputs.factor;
  }
  stack.shape.push_back(std::ssize(matrices));
  stack.source = std::make_shared<StackedRows>(std::move(matrices));
  return stack;
}

std::vector<Tensor> unstacked(const Tensor& stack) {
  assert(stack.shape.size() == 3);
  std::vector<Tensor> matrices;
  for (Index first = 0; first < stack.rows(); first += stack.shape[1]) {
    matrices.push_back(row_range(stack, first, stack.shape[1]));
  }
  return matrices;
}

Tensor decoded(const Tensor& tensor) {
  return computed(tensor, tensor.shape,
                  [tensor](Index first, MatrixView values) { tensor.read_floats(first, values); });
}

Tensor in_floats(const Tensor& tensor, const Format& format) {
  return assembled(
      tensor, tensor.shape, format, [tensor, &format](Index first, Index count, std::byte* rows) {
        std::vector<float> values(count * tensor.cols());
        tensor.read_floats(first, {values.data(), count, tensor.cols()}, format.largest_value());
        store_floats(format, values, rows);
      });
}

Tensor regridded(const Tensor& tensor, const Format& format) {
  if (tensor.format == &format) return tensor;
  Tensor result = assembled(
      tensor, tensor.shape, format, [tensor, &format](Index first, Index count, std::byte* rows) {
        const auto stored = tensor.read(first, count);
        for (Index row = 0; row < count; ++row) {
          regrid(*tensor.format, stored.get() + row * tensor.row_bytes(), tensor.cols(), format,
                 rows + row * format.bytes_for(tensor.cols()));
        }
      });
  result.inputs = tensor.inputs;
  result.column_order = tensor.column_order;
  return result;
}

Tensor assembled(Tensor base, std::vector<Index> shape, const Format& format,
                 AssembleRows assemble) {
  Tensor result{{base.name, std::move(shape), &format}, nullptr};
  result.source =
      std::make_shared<AssembledRows>(std::move(base), result.row_bytes(), std::move(assemble));
  return result;
}

Tensor piece_of(const Tensor& whole, Index offset, std::vector<Index> shape, const Format& format) {
  const Index row_bytes = format.bytes_for(shape[0]);
  return assembled(whole, std::move(shape), format, [=](Index first, Index count, std::byte* rows) {
    std::memcpy(rows, whole.read(0, 1).get() + offset + first * row_bytes, count * row_bytes);
  });
}

Tensor computed(Tensor base, std::vector<Index> shape, ComputeRows compute) {
  const Index cols = shape.empty() ? 1 : shape[0];
  return assembled(std::move(base), std::move(shape), float_format(Storage::kF32),
                   [cols, compute = std::move(compute)](Index first, Index count, std::byte* rows) {
                     compute(first, {reinterpret_cast<float*>(rows), count, cols});
                   });
}

}  // namespace bitmill
