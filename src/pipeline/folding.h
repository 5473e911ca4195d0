#pragma once

#include <functional>

#include "pipeline/recipe.h"
#include "pipeline/survey.h"

namespace bitmill {

// What --fold needs to know of the run in order to judge a transform.
struct FoldingJudge {
  std::span<const Text> texts;
  const WorkFolder& work;
  bool rotates_inputs = false;  // Afterwards, for --rotate.
  // The formats that a model's files may use, and the KL that they would have, in any unit.
  std::function<std::set<const Format*>(const Checkpoint&)> formats;
  std::function<double(const Checkpoint&, const Survey&)> loss;
};

struct Folded {
  Checkpoint model;
  Reshaping reshaping;
};

// Tries each kind of transform, and keeps it wherever a survey predicts less KL with it than
// without. The model gets one of the `reshapings`.
Folded fold(const Checkpoint& source, std::span<const Reshaping> reshapings,
            const FoldingJudge& judge);

}  // namespace bitmill
