#include "model/basis.h"

#include <bit>
#include <cmath>
#include <utility>

#include "base/half.h"
#include "base/parallel.h"
#include "kernels/dense.h"
#include "kernels/hadamard.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

constexpr Index kTaskRows = 64;

// Rows that are made afresh from those of another tensor, some at a time, on all threads.
class DerivedRows : public RowSource {
 public:
  DerivedRows(Tensor old, Index row_bytes) : old_(std::move(old)), row_bytes_(row_bytes) {}

  std::shared_ptr<const std::byte> read(Index first, Index count) const final {
    const std::shared_ptr<std::byte[]> bytes(new std::byte[count * row_bytes_]);
    parallel_ranges(count, kTaskRows, [&](Index start, Index rows) {
      make(first + start, rows, bytes.get() + start * row_bytes_);
    });
    return {bytes, bytes.get()};
  }

  std::string origin() const final { return old_.source->origin(); }

 protected:
  const Tensor& old() const { return old_; }

 private:
  virtual void make(Index first, Index count, std::byte* bytes) const = 0;

  Tensor old_;
  Index row_bytes_;
};

class RebasedRows final : public DerivedRows {
 public:
  RebasedRows(const Tensor& old, Basis rows, Basis cols)
      : DerivedRows(old, cols.size(old.cols()) * Index{sizeof(float)}),
        rows_(std::move(rows)),
        cols_(std::move(cols)) {}

 private:
  void make(Index first, Index count, std::byte* bytes) const override {
    const MatrixView out(reinterpret_cast<float*>(bytes), count, cols_.size(old().cols()));
    const bool in_place = cols_.sources.empty() && rows_.block == 1;
    Matrix storage(in_place ? 0 : count, old().cols());
    const MatrixView rows = in_place ? out : storage.view();
    rows_.block == 1 ? pick_rows(first, rows) : mix_rows(first, rows);
    for (Index row = 0; row < count; ++row) map_columns(rows[row], out.row(row));
  }

  void map_columns(const float* in, std::span<float> out) const {
    for (std::size_t col = 0; col < cols_.sources.size(); ++col) {
      out[col] = cols_.sources[col] == Basis::kZero ? 0 : in[cols_.sources[col]];
    }
    if (cols_.sources.empty() && in != out.data()) std::copy_n(in, out.size(), out.data());
    if (!cols_.factors.empty()) kernels_.multiply(out, out.data(), cols_.factors.data());
    if (cols_.block > 1) dispatch<HadamardKernels>().mix(out, cols_.block);
  }

  void pick_rows(Index first, MatrixView out) const {
    const auto source_of = [&](Index i) {
      return rows_.sources.empty() ? first + i : rows_.sources[first + i];
    };
    for (Index i = 0, run = 1; i < out.rows; i += std::exchange(run, 1)) {
      if (source_of(i) == Basis::kZero) {
        std::ranges::fill(out.row(i), 0.0F);
        continue;
      }
      while (i + run < out.rows && source_of(i + run) == source_of(i) + run) ++run;
      old().read_floats(source_of(i), out.row_range(i, run));
    }
    for (Index i = 0; i < out.rows && !rows_.factors.empty(); ++i) {
      kernels_.scale(out.row(i), out[i], rows_.factors[first + i]);
    }
  }

  // Adds to `out`. Only some rows of a block are wanted, so this is a plain product.
  void mix_rows(Index first, MatrixView out) const {
    const Index block = rows_.block;
    const float size = 1 / std::sqrt(static_cast<float>(block));
    const Index end = round_up(first + out.rows, block);
    Matrix piece;
    Matrix shares(out.rows, kTaskRows);
    for (Index start = first / block * block; start < end; start += kTaskRows) {
      piece.reshape(std::min(kTaskRows, end - start), out.cols);
      pick_rows(start, piece.view());
      for (Index row = first; row < first + out.rows; ++row) {
        for (Index from = start; from < start + piece.rows(); ++from) {
          const bool odd = std::popcount(static_cast<std::uint64_t>(row & from & (block - 1))) % 2;
          shares[row - first][from - start] = (row ^ from) >= block ? 0 : odd ? -size : size;
        }
      }
      dispatch<DenseKernels>().multiply(out, Update::kAdd, Strided::of(shares.view()),
                                        piece.view());
    }
  }

  const RowKernels& kernels_ = dispatch<RowKernels>();
  Basis rows_;
  Basis cols_;
};

class RescaledRows final : public DerivedRows {
 public:
  RescaledRows(const Tensor& old, std::vector<float> factors)
      : DerivedRows(old, old.row_bytes()), factors_(std::move(factors)) {}

 private:
  void make(Index first, Index count, std::byte* bytes) const override {
    const Format& format = *old().format;
    const Index row_bytes = old().row_bytes();
    const auto stored = old().read(first, count);
    Block block{};
    for (Index row = 0; row < count; ++row) {
      const auto scaled = [factor = factors_[first + row]](float value) {
        return std::clamp(value * factor, -kLargestHalf, kLargestHalf);
      };
      for (Index at = row * row_bytes; at < (row + 1) * row_bytes; at += format.block_bytes) {
        format.unpack(stored.get() + at, block);
        block.scale = scaled(block.scale);
        block.offset = scaled(block.offset);
        format.pack(block, bytes + at);
      }
    }
  }

  std::vector<float> factors_;
};

}  // namespace

Tensor rebased(Tensor tensor, Basis rows, Basis cols) {
  std::vector<Index> shape = tensor.shape;
  shape[0] = cols.size(shape[0]);
  if (shape.size() > 1) shape[1] = rows.size(shape[1]);
  auto source = std::make_shared<RebasedRows>(tensor, std::move(rows), std::move(cols));
  return {{std::move(tensor.name), std::move(shape), &float_format(Storage::kF32)},
          std::move(source)};
}

Tensor rescaled(Tensor tensor, std::vector<float> factors) {
  tensor.source = std::make_shared<RescaledRows>(tensor, std::move(factors));
  return tensor;
}

bool can_rescale(const Format& format) {
  return format.unpack != nullptr &&
         (format.layout.scaling == Scaling::kPlain || format.layout.scaling == Scaling::kOddGroups);
}

}  // namespace bitmill
