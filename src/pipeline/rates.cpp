#include "pipeline/rates.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/parallel.h"
#include "base/progress.h"
#include "kernels/dense.h"
#include "methods/error_feedback.h"
#include "model/forward.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Whole blocks of every format.
constexpr Index kBlockCols = Block::kMostValues;
constexpr Index kRoundedCols = 2 * kBlockCols;
constexpr Index kLeastCols = 4 * kBlockCols;

// The first run pays for fresh memory and sleeping threads; any may be interrupted.
template <class Work>
double best_seconds(const Work& work) {
  double best = INFINITY;
  for (int run = 0; run < 3; ++run) {
    const Stopwatch clock;
    work();
    best = std::min(best, clock.seconds());
  }
  return best;
}

// Enough to keep every thread busy.
Index sample_rows() { return kSlabRows * std::clamp(4 * thread_count(), 16, 256); }

}  // namespace

Rates::Rates(Index width)
    : cols_(kLeastCols + width % kBlockCols), values_(kBatchTokens, kLeastCols + kBlockCols) {
  std::minstd_rand random;
  std::normal_distribution<float> normal(0, 0.02F);
  for (Index row = 0; row < values_.rows(); ++row) {
    std::ranges::generate(values_.view().row(row), [&] { return normal(random); });
  }

  const auto gram = dispatch<DenseKernels>().gram;
  Matrix products(values_.cols(), values_.cols());
  const auto operations = static_cast<double>(values_.rows() * values_.cols() * values_.cols());
  const auto rate_at = [&](Precision precision) {
    return operations / best_seconds([&] {
             gram(products.view(), Update::kReplace, values_.view(), precision);
           });
  };
  hessian_operations_ = rate_at(Precision::kBFloat16);
  float_operations_ = rate_at(Precision::kFloat);

  hessian_.reshape(kRoundedCols, kRoundedCols);
  gram(hessian_.view(), Update::kReplace, values_.view().col_range(0, kRoundedCols),
       Precision::kFloat);

  constexpr Index kBytes = 1 << 20;
  bytes_written_ = kBytes / best_seconds([] { std::memset(Memory(kBytes).data(), 1, kBytes); });
}

Tensor Rates::sample(const Format& format) const {
  const Index cols = round_up(cols_, std::max(format.reach, format.block_size));
  const TensorInfo info{"blk.0.sample.weight", {cols, sample_rows()}, &format};
  std::vector<std::byte> bytes(info.bytes());
  const ConstMatrixView slab = values_.view().row_range(0, kSlabRows).col_range(0, cols);
  if (format.is_float()) {
    for (Index row = 0; row < kSlabRows; ++row) {
      store_floats(format, slab.row(row), &bytes[row * info.row_bytes()]);
    }
  } else {
    NearestRounding().quantize(*make_grid(format), slab, bytes.data());
  }
  for (Index row = kSlabRows; row < info.rows(); row += kSlabRows) {
    std::copy_n(bytes.data(), kSlabRows * info.row_bytes(), &bytes[row * info.row_bytes()]);
  }
  return memory_tensor(info, std::move(bytes));
}

Rates::Running Rates::running(const Format& format, const LoadWeights& load, Index tokens) {
  const Weights weights = load(sample(format.is_trellis() ? float_format(Storage::kF16) : format));
  const ConstMatrixView input = values_.view().row_range(0, tokens).col_range(0, weights.cols());
  Matrix output(tokens, weights.rows());
  const Product product{&weights, nullptr, output.view()};
  const double seconds = best_seconds([&] { multiply(input, nullptr, {&product, 1}); });
  return {2 * static_cast<double>(tokens * weights.rows() * weights.cols()) / seconds,
          weights.format().bits_per_weight() / 8};
}

double Rates::seconds_per_weight(const Format& format, Index cols, bool feeds_back) {
  feeds_back = (feeds_back && !format.is_float()) || format.is_trellis();
  const auto [entry, is_new] = rounding_seconds_.try_emplace({&format, feeds_back});
  if (is_new) {
    const ConstMatrixView slab = values_.view().row_range(0, kSlabRows).col_range(0, kRoundedCols);
    const auto grid = format.is_float() ? nullptr : make_grid(format);
    std::unique_ptr<Rounding> rounding;
    if (feeds_back)
      rounding = ErrorFeedback::make(hessian_.view(), kBroadDamping, {}, {grid->tile()});
    if (!rounding) rounding = std::make_unique<NearestRounding>();
    const auto round_slab = [&](Index) {
      thread_local Buffer<std::byte> buffer;
      std::byte* bytes =
          buffer.at_least(kSlabRows * (grid ? grid->format() : format).bytes_for(slab.cols));
      if (grid) return rounding->quantize(*grid, slab, bytes);
      for (Index row = 0; row < kSlabRows; ++row) store_floats(format, slab.row(row), bytes);
    };
    entry->second = best_seconds([&] { parallel_for(thread_count(), round_slab); }) /
                    static_cast<double>(thread_count() * kSlabRows * slab.cols);
  }
  // Each weight's error pulls on half its row, so longer rows than the sample's cost more.
  const Index longer = feeds_back ? std::max<Index>(cols - kRoundedCols, 0) : 0;
  return entry->second + static_cast<double>(longer) / float_operations_;
}

}  // namespace bitmill
