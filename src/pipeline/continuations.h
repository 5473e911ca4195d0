#pragma once

#include <vector>

#include "pipeline/corpus.h"

namespace bitmill {

// How many tokens of its own text a model of this size is asked for: about the same work for any
// model, and none for one so large that a copy of it would be a burden.
Index affordable_continuations(const Checkpoint& model);

// How many texts are written at once, and how long each may get.
struct ContinuationBatch {
  Index texts;
  Index length;
};
ContinuationBatch continuation_batch(const ModelConfig& config, Index context);

// About `tokens` tokens of text that the model writes itself, from the built-in seeds. They bring
// the habits of this model, such as its way of answering, that no fixed text has.
std::vector<Text> write_continuations(const Checkpoint& model, const Corpus& corpus, Index tokens);

}  // namespace bitmill
