#pragma once

#include <set>
#include <span>
#include <string>

#include "pipeline/approach.h"
#include "pipeline/survey.h"
#include "pipeline/target_files.h"

namespace bitmill {

// Rounds matrices by what calibration has learnt of their input. All that it is given must outlive
// it.
struct CalibratedWriter {
  const Checkpoint& model;
  const Approach& approach;
  const GivenImportance& given;
  const Survey& survey;  // May be empty.
  TargetFiles& files;
  Index tokens;  // Of the calibration text.

  // The matrices read one input, whose second moments are `hessian` if the approach needs them.
  // Each must have the name of one of the model's, and may have other values.
  void write(std::span<const Tensor> matrices, ConstMatrixView hessian,
             std::span<const float> importance) const;

 private:
  std::unique_ptr<Rounding> make_rounding(std::span<const Tensor> matrices, ConstMatrixView hessian,
                                          std::span<const float> importance, Damping damping) const;
};

// Writes each matrix as soon as calibration has been through its layer. If `only` is not empty,
// the others are left unwritten.
void write_calibrated(const CalibratedWriter& writer, std::span<const Text> texts,
                      const std::set<std::string>& only);

// Whatever is still unwritten, with the given importance where there is any.
void write_the_rest(const Checkpoint& source, const GivenImportance& given, Method method,
                    TargetFiles& files);

}  // namespace bitmill
