#pragma once

#include "methods/rounding.h"

// Methods that round altered copies of the weights, and keep the best of them for each scale.
namespace bitmill {

// AWQ's clipping (Lin et al., 2023): each group is cut off at the share of its peak, of ten, that
// changes the group's part of the output least.
class ClippedRounding final : public Rounding {
 public:
  // `hessian` is the input's second moments, whole and on the host.
  ClippedRounding(Matrix hessian, std::span<const float> importance)
      : hessian_(std::move(hessian)), nearest_(importance) {}

  void quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const override;

 private:
  Matrix hessian_;
  NearestRounding nearest_;
};

// HQQ (Badri and Shaji, 2023), which needs no calibration. It lowers the 0.7-norm of the error, by
// turns setting the largest errors aside and fitting the grid to the rest.
class HalfQuadraticRounding final : public Rounding {
 public:
  void quantize(const Grid& grid, ConstMatrixView rows, std::byte* bytes) const override;
};

}  // namespace bitmill
