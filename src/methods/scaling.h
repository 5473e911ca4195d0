#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"
#include "formats/format.h"

// Factors for the channels of an input: the weights that read one are multiplied by its factor, and
// the input is divided by it. `channels` gives the channel of each column; several may share one.
namespace bitmill {

// Some rows of a matrix, and how many of its rows each stands for.
struct RowSample {
  Matrix rows;
  const Format* format;
  double weight;
};

// AWQ (Lin et al., 2023): the input's size, to that power of twenty which changes the outputs
// least. `hessian` is the input's second moments, whole and on the host.
std::vector<float> awq_scales(std::span<const RowSample> samples, ConstMatrixView hessian,
                              std::span<const Index> channels, Index channel_count);

// SmoothQuant (Xiao et al., 2022): moves the share `strength` of the inputs' peaks to the weights.
std::vector<float> smoothing_scales(std::span<const float> input_peaks,
                                    std::span<const float> weight_peaks, float strength,
                                    std::span<const Index> channels, Index channel_count);

}  // namespace bitmill
