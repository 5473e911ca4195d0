#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "methods/row_feedback.h"
#include "methods/sensitivity.h"
#include "model/layer_stream.h"
#include "pipeline/plan.h"
#include "pipeline/work_folder.h"

namespace bitmill {

// What one backward pass tells of how much each matrix matters.
struct Survey {
  struct Entry : Prediction {
    std::vector<float> importance{};  // Of each column.
    std::optional<RowFeedback> rows{};
    std::vector<float> token_weights{};
  };
  std::map<std::string, Entry> tensors;
  std::unique_ptr<Spill> spill;

  // Null if the matrix has none.
  const RowFeedback* row_feedback(const std::string& name) const;
  // Of the first matrix that reads an input; empty if there are none.
  std::span<const float> token_weights(const std::string& name) const;
  // The KL that a tensor would cost, in one of the formats that were asked for.
  double loss(const std::string& name, const Format& format) const;
  double loss(const Plan& plan) const;
};

struct SurveyRequest {
  std::span<const Text> texts;
  std::set<const Format*> formats;
  const WorkFolder& work;
  std::string task;  // Also names its record there.
  bool keeps_row_feedback = false;
};

// Most of what it puts in its work folder: the stream between the layers.
Index survey_disk_bytes(const Checkpoint& model, Index tokens);

Survey survey(const Checkpoint& model, const SurveyRequest& request);

// Gives the plan's open tensors the types, of those listed, with the least predicted KL in a file
// of at most `bytes`.
void choose_types(Plan& plan, std::span<const Format* const> formats, Index bytes,
                  const Survey& survey);

}  // namespace bitmill
