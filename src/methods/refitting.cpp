#include "methods/refitting.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "formats/folder_formats.h"
#include "kernels/dense.h"
#include "kernels/rows.h"
#include "simd/isa.h"

namespace bitmill {
namespace {

// Holds in `bytes` the best rounding so far of each stretch that shares a scale.
class Contest {
 public:
  Contest(const Grid& grid, ConstMatrixView rows, std::byte* bytes)
      : grid_(grid), rows_(rows), best_(bytes), losses_(rows.rows * rows.cols / reach_, INFINITY) {}

  Index reach() const { return reach_; }
  ConstMatrixView errors() const { return errors_.view(); }

  void round(const Rounding& rounding, ConstMatrixView altered) {
    rounding.quantize(grid_, altered, tried_.data());
    find_errors(grid_.format(), tried_.data(), rows_, errors_.view());
  }

  // Takes what has just been rounded wherever loss_of(row, col) is lower, and says if any was.
  template <class LossOf>
  bool judge(const LossOf& loss_of) {
    const Index size = grid_.format().bytes_for(reach_);
    bool gains = false;
    for (Index i = 0; i < std::ssize(losses_); ++i) {
      const float loss = loss_of(i * reach_ / rows_.cols, i * reach_ % rows_.cols);
      if (is_judged_ && !(loss < losses_[i])) continue;
      losses_[i] = loss;
      std::copy_n(&tried_[i * size], size, best_ + i * size);
      gains = true;
    }
    is_judged_ = true;
    return gains;
  }

 private:
  const Grid& grid_;
  ConstMatrixView rows_;
  Index reach_ = grid_.format().reach_in(rows_.cols);
  std::byte* best_;
  std::vector<float> losses_;
  std::vector<std::byte> tried_ =
      std::vector<std::byte>(rows_.rows * grid_.format().bytes_for(rows_.cols));
  Matrix errors_{rows_.rows, rows_.cols};
  bool is_judged_ = false;
};

template <class Work>
void contest_each_slab(const Grid& grid, ConstMatrixView rows, std::byte* bytes, const Work& work) {
  parallel_ranges(rows.rows, kSlabRows, [&](Index first, Index count) {
    const ConstMatrixView slab = rows.row_range(first, count);
    Contest contest(grid, slab, bytes + first * grid.format().bytes_for(rows.cols));
    Matrix altered(count, rows.cols);
    work(slab, altered.view(), contest);
  });
}

}  // namespace

void ClippedRounding::quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const {
  const RowKernels& kernels = dispatch<RowKernels>();
  const Index group = has_code_blocks(grid.format()) ? grid.format().reach_in(rows.cols)
                                                     : grid.format().layout.group;
  contest_each_slab(
      grid, rows, bytes, [&](ConstMatrixView slab, MatrixView altered, Contest& contest) {
        const Index reach = contest.reach();
        for (int step = 0; step < 10; ++step) {
          for (Index row = 0; row < slab.rows; ++row) {
            for (Index col = 0; col < slab.cols; col += group) {
              const std::span values = slab.row(row).subspan(col, group);
              const float limit = kernels.peak(values) * (1 - static_cast<float>(step) / 20);
              std::ranges::transform(values, altered[row] + col, [=](float value) {
                return std::min(std::max(value, -limit), limit);
              });
            }
          }
          contest.round(nearest_, altered);
          for (Index col = 0; col < slab.cols; col += reach) {
            dispatch<DenseKernels>().multiply(
                altered.col_range(col, reach), Update::kReplace,
                Strided::of(contest.errors().col_range(col, reach)),
                hessian_.view().row_range(col, reach).col_range(col, reach));
          }
          contest.judge([&](Index row, Index col) {
            return kernels.dot(altered.row(row).subspan(col, reach), contest.errors()[row] + col);
          });
        }
      });
}

void HalfQuadraticRounding::quantize(const Grid& grid, ConstMatrixView rows,
                                     std::byte* bytes) const {
  constexpr float kNorm = 0.7F;
  contest_each_slab(
      grid, rows, bytes, [&](ConstMatrixView slab, MatrixView altered, Contest& contest) {
        const auto total_error = [&](Index row, Index col) {
          float sum = 0;
          for (const float error : contest.errors().row(row).subspan(col, contest.reach()))
            sum += std::abs(error);
          return sum;
        };
        contest.round(NearestRounding(), slab);
        float beta = 10;
        for (int step = 0; contest.judge(total_error) && step < 20; ++step, beta *= 1.01F) {
          // No smaller error outlasts the shrinking.
          const float least = std::pow(beta, 1 / (kNorm - 2));
          bool alters = false;
          for (Index row = 0; row < slab.rows; ++row) {
            std::ranges::copy(slab.row(row), altered[row]);
            if (dispatch<RowKernels>().peak(contest.errors().row(row)) <= least) continue;
            alters = true;
            for (Index col = 0; col < slab.cols; ++col) {
              const float error = contest.errors()[row][col];
              if (std::abs(error) > least)
                altered[row][col] -=
                    error - std::copysign(std::pow(std::abs(error), kNorm - 1) / beta, error);
            }
          }
          if (!alters) return;
          contest.round(NearestRounding(), altered);
        }
      });
}

}  // namespace bitmill
