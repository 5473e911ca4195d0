#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/accelerator.h"

namespace bitmill {

// What is added to the diagonal of second moments, as shares of the diagonal's mean, its median,
// and the entry itself. More makes the result less particular to the calibration text.
struct Damping {
  float of_mean = 0;
  float of_median = 0;
  float of_itself = 0;
};

// As in the GPTQ paper.
inline constexpr Damping kPublishedDamping{.of_mean = 0.01F};
// A few tokens with enormous activations swamp the mean, so this goes by the median.
inline constexpr Damping kBroadDamping{.of_median = 0.05F, .of_itself = 0.1F};

// More, as far as there are few tokens for each column: the moments' small directions are then
// mostly chance.
Damping broad_damping(Index cols, Index tokens);

// Of a matrix on the active device.
std::vector<float> diagonal_of(ConstMatrixView matrix);

// `importance`, from other text, takes the place of the diagonal in `of_itself`.
std::vector<float> damped(std::vector<float> diagonal, Damping damping,
                          std::span<const float> importance = {});

// Second moments H, prepared for error feedback.
//
// With H = R' R, the loss of errors e is |R e|^2, whose j-th term involves only e_j and the errors
// after it. So the columns are sorted with the least important first and rounded from the end,
// which needs no inverse of H.
struct Factor {
  std::vector<Index> order;    // The column at each place.
  std::vector<float> weights;  // By column: what an error costs once it has been fed back.
  // R by place, each tile's rows divided by its diagonal block; or R itself, on an accelerator.
  Matrix feedback;
  Accelerator* accelerator = nullptr;
};

// The places that are rounded at once.
struct Tiles {
  Index size = 1;
  bool adjacent = true;  // Whether their columns must be.
};

// `moments` is an upper triangle, at any scale, on the active device. Damping is raised if it must
// be. Nothing if there is still no factor.
std::optional<Factor> make_factor(ConstMatrixView moments, Damping damping, Tiles tiles,
                                  std::span<const float> importance = {});

}  // namespace bitmill
