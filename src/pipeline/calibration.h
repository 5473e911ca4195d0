#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "containers/imatrix.h"
#include "methods/statistics.h"
#include "pipeline/corpus.h"

namespace bitmill {

enum class Effort { kNone, kFast, kDefault, kBest };
inline constexpr std::array kEffortNames{"none", "fast", "default", "best"};

struct CalibrationOptions {
  std::vector<std::filesystem::path> files;  // None for the built-in text.
  Index tokens = 0;                          // Zero lets the effort decide.
  Index context = 512;
  bool may_generate = true;  // That takes the whole model into memory.
};

// The user's files, or else the built-in text and, from Effort::kDefault up, a count of tokens for
// the model to write. A run that `refines` gets more from each token and spends more on it, so it
// usually takes fewer.
struct CalibrationSupply {
  std::vector<Text> texts;
  Index continuations = 0;
};
CalibrationSupply gather_calibration(const Checkpoint& model, const Corpus& corpus,
                                     const CalibrationOptions& options, Effort effort,
                                     bool refines = false);

// Puts the texts in an order of which any stretch is a fair sample.
std::vector<Text> mingled(std::vector<Text> texts);

// Fails, blaming the model, unless what was learnt about a matrix's input is finite.
void check_finite(const Checkpoint& model, std::string_view matrix, std::span<const float> learnt);

// Is given the names of the tensors that read one input, and what was learnt about that input.
using UseStatistics = std::function<void(std::span<const std::string>, const InputStatistics&)>;

// Likewise for a stack of experts, each of which sees only its own tokens.
using UseExperts = std::function<void(const std::string&, const ImatrixEntry&)>;

// Runs the texts through the model a layer at a time, the head last. Each layer's statistics are
// handed over and dropped before the next is read. Returns the stream as the last layer left it.
// Nothing is learnt for a matrix that `is_wanted` turns down, unless it shares its input.
Matrix calibrate(const Checkpoint& model, std::span<const Text> texts,
                 InputStatistics::Detail detail, std::string task, const UseStatistics& use,
                 const UseExperts& use_experts,
                 const std::function<bool(const std::string&)>& is_wanted = {});

}  // namespace bitmill
