#include "pipeline/evaluate.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "containers/hub.h"
#include "eval/logits_file.h"
#include "eval/tasks/examinee.h"
#include "pipeline/convert.h"
#include "pipeline/corpus.h"

namespace bitmill {
namespace {

void require_same_tokens(const Checkpoint& model, const Checkpoint& first) {
  const Tokenizer ours = tokenizer_of(model);
  const Tokenizer theirs = tokenizer_of(first);
  for (Token token = 0; token < std::max(ours.size(), theirs.size()); ++token) {
    // Converters disagree on the spelling of added tokens, and on how far to pad.
    const auto piece = [&](const Tokenizer& tokenizer) {
      return token < tokenizer.size() ? tokenizer.piece(token) : std::string();
    };
    if (piece(ours) != piece(theirs) && !(token < ours.size() && token < theirs.size() &&
                                          (ours.is_control(token) || theirs.is_control(token)))) {
      fail(
          "{} and {} have different tokenizers (token {}), so they cannot be compared token by "
          "token",
          model.origin, first.origin, token);
    }
  }
}

constexpr std::string_view kTask = "Evaluating";

Comparison compare_with_file(std::span<const Checkpoint* const> models, const Tokenizer& tokenizer,
                             const std::filesystem::path& path) {
  LogitsReader base(path);
  for (const Checkpoint* model : models) {
    if (const Index own = read_config(*model).vocabulary; own != base.vocabulary()) {
      fail("{}: is for a vocabulary of {} tokens, and {} has {}", path.string(), base.vocabulary(),
           model->origin, own);
    }
    require_context(*model, std::ssize(base.chunks().front()));
  }
  return compare(models, &base, prepare_chunks(base.chunks(), tokenizer), kTask);
}

// The original, if there is one, comes first.
std::vector<ModelLocation> locations_in(const EvaluateOptions& options) {
  std::vector<ModelLocation> locations = options.models;
  if (options.original) locations.insert(locations.begin(), *options.original);
  return locations;
}

std::deque<Checkpoint> open_all(const EvaluateOptions& options) {
  std::deque<Checkpoint> checkpoints;
  for (const ModelLocation& location : locations_in(options)) {
    read_config(checkpoints.emplace_back(open_checkpoint(location)));
  }
  return checkpoints;
}

// `base_file`, if not null, is to be written.
Comparison compare_on_text(const std::deque<Checkpoint>& checkpoints,
                           const EvaluateOptions& options, StagedOutput* base_file,
                           Journal journal) {
  const Checkpoint& first = checkpoints.front();
  std::optional<ModelPredictor> original;
  if (options.original) original.emplace(as_original(first));
  std::vector<const Checkpoint*> models;
  for (const Checkpoint& checkpoint : checkpoints) {
    if (&checkpoint != &first) require_same_tokens(checkpoint, first);
    if (&checkpoint != &first || !original) models.push_back(&checkpoint);
  }
  const Chunking& chunking = options.chunking;
  Predictor* reference = original ? &*original : nullptr;
  if (!original && !options.base_file.empty()) {
    return compare_with_file(models, tokenizer_of(first), options.base_file);
  }
  if (!options.text) {
    const Corpus corpus(first, chunking.context);
    const Index count = chunking.most > 0 ? chunking.most : INT64_MAX;
    return compare(models, reference, {corpus.check(count, chunking.context)}, kTask);
  }

  for (const Checkpoint& checkpoint : checkpoints) require_context(checkpoint, chunking.context);
  const Tokenizer tokenizer = tokenizer_of(first);
  std::vector<Text> chunks =
      cut_into_chunks(*options.text, tokenizer, chunking, chat_template_of(first, tokenizer));
  std::optional<LogitsWriter> writer;
  if (base_file != nullptr) {
    reference =
        &writer.emplace(base_file->path(), *reference, read_config(first).vocabulary, chunks);
  }
  // Hashing the models is not worth its time if there is only one group to keep.
  if (token_count(chunks) <= kGroupTokens) journal = {};
  journal = journal.about(original ? "against the first" : "each alone");
  for (const Checkpoint& checkpoint : checkpoints) journal = journal.about(checkpoint);
  return compare(models, reference, prepare_chunks(std::move(chunks), tokenizer), kTask, journal);
}

// One call of `assess`.
class Assessor {
 public:
  // The tasks are read before any model is downloaded.
  explicit Assessor(const AssessOptions& options) : options_(options) {
    for (const TaskSource& source : options.tasks) {
      Task task = load_task(source, options.task_options);
      if (std::ranges::contains(result_.tasks, task.name, &Task::name)) {
        fail("the task {} is named twice", task.name);
      }
      result_.tasks.push_back(std::move(task));
    }
    checkpoints_ = open_all(options);
    result_.has_original = options.original.has_value();
    for (const Checkpoint& checkpoint : checkpoints_) {
      if (options.chats && !chat_template_of(checkpoint, tokenizer_of(checkpoint))) {
        fail("{}: --chat needs a chat template", checkpoint.origin);
      }
      AssessedModel& model = result_.models.emplace_back();
      model.name = locations_in(options)[result_.models.size() - 1].model;
      for (const Tensor& tensor : checkpoint.tensors) model.size.add(tensor);
    }
  }

  Assessment run() {
    std::filesystem::path cached;
    if (!options_.journal.empty()) {
      journal_ = Journal(options_.journal);
    } else if (options_.caches_journal) {
      cached = open_cached_journal();
    }
    if (options_.scores_text) score_text();
    for (std::size_t i = 0; i < checkpoints_.size() && !result_.tasks.empty(); ++i) set_tasks(i);
    std::error_code ignored;
    std::filesystem::remove(cached, ignored);
    return std::move(result_);
  }

 private:
  // Named after the job, so that runs side by side have their own.
  std::filesystem::path open_cached_journal() {
    std::string job = options_.text ? options_.text->name : "";
    for (const AssessedModel& model : result_.models) job += '\n' + model.name;
    for (const Task& task : result_.tasks) job += '\n' + task.name;
    std::filesystem::path path = user_caches() / "bitmill" /
                                 fmt::format("eval-{:016x}.jsonl", std::hash<std::string>()(job));
    std::error_code reported_below;
    std::filesystem::create_directories(path.parent_path(), reported_below);
    try {
      journal_ = Journal(path);
    } catch (const Error& error) {
      notice(fmt::format("An interrupted run would start again: {}", error.what()));
    }
    return path;
  }

  void score_text() {
    const Comparison comparison = compare_on_text(checkpoints_, options_, nullptr, journal_);
    const Checkpoint* original = result_.has_original ? &checkpoints_.front() : nullptr;
    result_.scored_tokens = comparison.scored_tokens;
    result_.models[0].perplexity = comparison.original_perplexity;
    std::size_t place = original != nullptr ? 1 : 0;
    for (const Score& score : comparison.models) {
      const Checkpoint& checkpoint = checkpoints_[place];
      AssessedModel& model = result_.models[place++];
      model.perplexity = score.perplexity;
      model.divergence = score.divergence;
      if (!options_.diagnoses) continue;
      model.tensors = tensor_losses(checkpoint, original);
      if (!score.divergence || !std::isfinite(score.divergence->kl.mean)) continue;
      model.passages = most_changed_passages(comparison.set, tokenizer_of(checkpoint),
                                             score.samples, comparison.original_samples);
    }
    if (options_.diagnoses && std::isfinite(result_.models[0].perplexity.value().mean)) {
      result_.outliers = find_outliers(checkpoints_.front(), comparison.set.texts);
    }
  }

  void set_tasks(std::size_t place) {
    Examinee examinee(checkpoints_[place], options_.chats, journal_);
    for (std::size_t i = 0; i < result_.tasks.size(); ++i) {
      const Task& task = result_.tasks[i];
      const TaskResult* original =
          result_.has_original && place > 0 ? &result_.models[0].tasks[i] : nullptr;
      result_.models[place].tasks.push_back(mark_answers(task, examinee.answer(task), original));
    }
  }

  const AssessOptions& options_;
  std::deque<Checkpoint> checkpoints_;
  Journal journal_;
  Assessment result_;
};

}  // namespace

Comparison evaluate(const EvaluateOptions& options) {
  std::optional<StagedOutput> output;
  if (options.original && !options.base_file.empty()) {
    if (!options.text) fail("{}: a KL base file needs a text", options.base_file.string());
    refuse_to_replace_source(*options.original, options.base_file);
    refuse_to_replace_source({options.text->name}, options.base_file);
    output.emplace(options.base_file, true);
  }
  Comparison comparison =
      compare_on_text(open_all(options), options, output ? &*output : nullptr, {});
  if (output && std::isfinite(comparison.original_perplexity->mean)) output->commit();
  return comparison;
}

Assessment assess(const AssessOptions& options) { return Assessor(options).run(); }

}  // namespace bitmill
