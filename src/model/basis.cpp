#include "model/basis.h"

#include <bit>
#include <cmath>
#include <utility>

#include "base/half.h"
#include "base/parallel.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"
#include "kernels/dense.h"
#include "kernels/hadamard.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

constexpr Index kTaskRows = 64;

class Rebasing {
 public:
  Rebasing(Tensor old, Basis rows, Basis cols)
      : old_(std::move(old)), rows_(std::move(rows)), cols_(std::move(cols)) {}

  void operator()(Index first, MatrixView out) const {
    const Index count = out.rows;
    const bool mixes_rows = rows_.block > 1 || rows_.shares;
    const bool in_place = cols_.sources.empty() && !mixes_rows;
    Matrix storage(in_place ? 0 : count, old_.cols());
    const MatrixView rows = in_place ? out : storage.view();
    mixes_rows ? mix_rows(first, rows) : pick_rows(first, rows);
    for (Index row = 0; row < count; ++row) map_columns(rows[row], out.row(row));
    if (!cols_.shares) return;
    storage.reshape(count, out.cols);
    dispatch<DenseKernels>().multiply(storage.view(), Update::kReplace, Strided::of(out),
                                      cols_.shares->view());
    for (Index row = 0; row < count; ++row) std::copy_n(storage[row], out.cols, out[row]);
  }

 private:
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
      old_.read_floats(source_of(i), out.row_range(i, run));
    }
    for (Index i = 0; i < out.rows && !rows_.factors.empty(); ++i) {
      kernels_.scale(out.row(i), out[i], rows_.factors[first + i]);
    }
  }

  // Adds to `out`. Only some rows of a block are wanted, so this is a plain product.
  void mix_rows(Index first, MatrixView out) const {
    const Index block = rows_.shares ? rows_.shares->rows() : rows_.block;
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
          const float share = (row ^ from) >= block ? 0 : odd ? -size : size;
          shares[row - first][from - start] = rows_.shares ? (*rows_.shares)[from][row] : share;
        }
      }
      dispatch<DenseKernels>().multiply(out, Update::kAdd, Strided::of(shares.view()),
                                        piece.view());
    }
  }

  const RowKernels& kernels_ = dispatch<RowKernels>();
  Tensor old_;
  Basis rows_;
  Basis cols_;
};

class RescaledRows final : public RowSource {
 public:
  RescaledRows(Tensor old, std::vector<float> factors)
      : old_(std::move(old)), factors_(std::move(factors)) {}

  std::shared_ptr<const std::byte> read(Index first, Index count) const override {
    const auto memory = std::make_shared<Memory>(count * old_.row_bytes());
    parallel_ranges(count, kTaskRows, [&](Index start, Index rows) {
      make(first + start, rows, memory->data() + start * old_.row_bytes());
    });
    return {memory, memory->data()};
  }

  std::string origin() const override { return old_.source->origin(); }

 private:
  void make(Index first, Index count, std::byte* bytes) const {
    const Format& format = *old_.format;
    const Index row_bytes = old_.row_bytes();
    const auto stored = old_.read(first, count);
    Block block{};
    for (Index row = 0; row < count; ++row) {
      const auto scaled = [&, factor = factors_[first + row]](float value) {
        value = std::clamp(value * factor, -kLargestHalf, kLargestHalf);
        // A runtime may hold a folder's scales in BF16.
        return has_code_blocks(format) ? BFloat16::from(value).value() : value;
      };
      for (Index at = row * row_bytes; at < (row + 1) * row_bytes; at += format.block_bytes) {
        format.unpack(stored.get() + at, block);
        block.scale = scaled(block.scale);
        block.offset = scaled(block.offset);
        format.pack(block, bytes + at);
      }
    }
  }

  Tensor old_;
  std::vector<float> factors_;
};

}  // namespace

Tensor rebased(Tensor tensor, Basis rows, Basis cols) {
  std::vector<Index> shape = tensor.shape;
  shape[0] = cols.size(shape[0]);
  if (shape.size() > 1) shape[1] = rows.size(shape[1]);
  Rebasing rebasing(tensor, std::move(rows), std::move(cols));
  return computed(std::move(tensor), std::move(shape), std::move(rebasing));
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
