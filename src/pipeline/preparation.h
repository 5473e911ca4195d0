#pragma once

#include "model/layer_stream.h"
#include "pipeline/plan.h"
#include "pipeline/work_folder.h"

namespace bitmill {

// The transforms that a published method or a target has built in. Unlike those of --fold, they
// are not put to the test.
struct Preparation {
  enum class Rotation { kNone, kRandom, kLearned };
  enum class Scaling {
    kNone,
    kAwq,
    kSmoothQuant,  // As published: after the norms, at a strength of one half.
    kSmoothing,    // More strongly, and wherever an input can be scaled.
  };

  Rotation rotation = Rotation::kNone;
  Scaling scaling = Scaling::kNone;

  bool present() const { return rotation != Rotation::kNone || scaling != Scaling::kNone; }
  bool needs_text() const { return rotation == Rotation::kLearned || scaling != Scaling::kNone; }
};

// A model with the tensors and shapes that `prepared` will give, at once.
Checkpoint in_prepared_shape(const Checkpoint& model, const Preparation& preparation);

// `plan` is for a model of that shape.
Checkpoint prepared(Checkpoint model, const Preparation& preparation, std::span<const Text> texts,
                    const Plan& plan, const WorkFolder& work);

}  // namespace bitmill
