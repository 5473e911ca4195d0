#include <deque>

#include "base/output.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/report/page.h"
#include "eval/evaluation_text.h"
#include "text/strings.h"

namespace bitmill::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kSamplesVersion = 1;

Document describe_interval(const std::string& name, const Interval& interval) {
  Document document = describe(name, interval);
  document[name + "_interval"] = {interval.low, interval.high};
  return document;
}

Document describe_score(const Interval& score, const std::optional<Change>& change) {
  Document document = describe_interval("score", score);
  if (!change) return document;
  document.update(describe_interval("difference", change->difference));
  document.update({{"original_score", score.mean - change->difference.mean},
                   {"gained", change->gained},
                   {"lost", change->lost},
                   {"significant", change->difference.excludes_zero()}});
  return document;
}

Document describe_model(const Assessment& assessment, const AssessedModel& model) {
  Document document{{"model", model.name},
                    {"bytes", model.size.bytes},
                    {"bits_per_weight", model.size.bits_per_weight()}};
  if (model.perplexity) {
    document["tokens"] = assessment.scored_tokens;
    document.update(describe("perplexity", *model.perplexity));
  }
  if (model.divergence) {
    document.update(describe(*model.divergence));
    document.update(describe("original_perplexity", assessment.models[0].perplexity.value()));
  }
  for (std::size_t i = 0; i < assessment.tasks.size(); ++i) {
    const Task& task = assessment.tasks[i];
    const TaskResult& result = model.tasks[i];
    Document& entry = document["tasks"][task.name] =
        describe_score(result.metrics[0], result.change);
    entry["questions"] = task.questions.size();
    for (std::size_t j = 0; j < task.metrics.size(); ++j) {
      entry.update(describe(task.metrics[j], result.metrics[j]));
    }
  }
  if (!model.tasks.empty()) {
    const Overall mean = overall(model.tasks);
    document["task_mean"] = describe_score(mean.score, mean.change);
  }
  return document;
}

Document describe_models(const Assessment& assessment) {
  Document models = Document::array();
  for (std::size_t i = assessment.has_original ? 1 : 0; i < assessment.models.size(); ++i) {
    models.push_back(describe_model(assessment, assessment.models[i]));
  }
  return models.size() == 1 ? models[0] : models;
}

Document describe_answer(const Task& task, const TaskResult& result, std::size_t place) {
  const Question& question = task.questions[place];
  Document sample{{"task", task.name}, {"prompt", question.prompt}};
  if (question.choices.empty()) {
    sample["response"] = result.answers[place].response;
  } else {
    sample["choices"] = question.choices;
    sample["log_likelihoods"] = result.answers[place].log_likelihoods;
  }
  for (std::size_t i = 0; i < task.metrics.size(); ++i) {
    sample["metrics"][task.metrics[i]] = result.marks[place][i];
  }
  return sample;
}

std::string as_samples(const Assessment& assessment) {
  std::string lines;
  for (const AssessedModel& model : assessment.models) {
    for (std::size_t i = 0; i < assessment.tasks.size(); ++i) {
      for (std::size_t place = 0; place < assessment.tasks[i].questions.size(); ++place) {
        Document sample{{"version", kSamplesVersion}, {"model", model.name}};
        sample.update(describe_answer(assessment.tasks[i], model.tasks[i], place));
        lines += sample.dump(-1, ' ', false, Document::error_handler_t::replace) + '\n';
      }
    }
  }
  return lines;
}

bool is_page(const fs::path& report) {
  const std::string ending = lower_case(report.extension().string());
  if (ending == ".md") return false;
  if (ending != ".html" && ending != ".htm")
    fail("{}: a report's name ends in .html or .md", report.string());
  return true;
}

void refuse_to_replace_inputs(const EvalOptions& options, const fs::path& output) {
  for (const ModelLocation& model : options.models) refuse_to_replace_source(model, output);
  if (options.original) refuse_to_replace_source(*options.original, output);
  if (options.text_file) refuse_to_replace_source({*options.text_file}, output);
  for (const TaskSource& task : options.tasks) refuse_to_replace_source({task.path}, output);
  if (fs::is_directory(output)) fail("{}: is a folder", output.string());
}

void require_sound(const Assessment& assessment, std::optional<double> most_kl) {
  for (const AssessedModel& model : assessment.models) {
    if (model.perplexity && std::isnan(model.perplexity->mean)) {
      fail("{}: its logits are not finite", model.name);
    }
    if (most_kl && model.divergence && !(model.divergence->kl.mean <= *most_kl)) {
      fail("{}: its KL of {:.4g} is above --max-kl {}", model.name, model.divergence->kl.mean,
           *most_kl);
    }
  }
}

}  // namespace

void eval_command(EvalOptions options, const JsonSink& json) {
  options.diagnoses = std::ranges::count_if(options.reports, is_page) > 0;
  options.scores_text =
      options.tasks.empty() || options.text_file || options.most_kl || options.diagnoses;
  options.caches_journal = !options.tasks.empty() || options.text_file;
  if (options.text_file) options.text = read_evaluation_text(*options.text_file);
  std::vector<fs::path> paths = options.reports;
  if (!options.samples.empty()) paths.push_back(options.samples);
  std::deque<StagedOutput> outputs;
  for (const fs::path& path : paths) {
    refuse_to_replace_inputs(options, path);
    outputs.emplace_back(path, options.replace);
  }

  const Assessment assessment = assess(options);
  const std::vector<Table> tables =
      make_tables(assessment, options.text_file ? fs::path(*options.text_file).filename().string()
                                                : "the built-in text");
  if (json) {
    send(json, describe_models(assessment));
  } else {
    fmt::print("{}", as_plain_text(tables));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    write_file(outputs[i].path(), i == options.reports.size() ? as_samples(assessment)
                                  : is_page(paths[i])         ? as_page(assessment, tables)
                                                              : as_markdown(tables));
    outputs[i].commit();
  }
  require_sound(assessment, options.most_kl);
}

}  // namespace bitmill::cli
