#pragma once

#include <span>
#include <vector>

#include "pipeline/approach.h"

namespace bitmill {

// All that a run of `quantize` would do.
struct Workload {
  std::span<const Job> jobs;
  std::vector<Text> calibration_texts{};
  Index generated_tokens = 0;  // Which the model writes, and is then calibrated on as well.
  Index trial_tokens = 0;      // In all the trials of --fold.
  std::vector<Text> check_texts{};
};

struct Forecast {
  double generation_seconds = 0;
  double calibration_seconds = 0;
  double rounding_seconds = 0;
  double check_seconds = 0;
  Index peak_bytes = 0;  // Resident, mapped pages included.

  Forecast followed_by(const Forecast& next) const {
    return {generation_seconds + next.generation_seconds,
            calibration_seconds + next.calibration_seconds,
            rounding_seconds + next.rounding_seconds, check_seconds + next.check_seconds,
            std::max(peak_bytes, next.peak_bytes)};
  }

  double seconds() const {
    return generation_seconds + calibration_seconds + rounding_seconds + check_seconds;
  }
};

// Counts operations and bytes from the model's shapes, and divides by rates that it measures in a
// fraction of a second. No weights are read. Waiting for the disk is not counted.
Forecast forecast(const Checkpoint& source, const Workload& work);

}  // namespace bitmill
