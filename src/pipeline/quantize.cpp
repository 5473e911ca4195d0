#include "pipeline/quantize.h"

#include <algorithm>
#include <deque>

#include "containers/gguf.h"
#include "containers/paths.h"
#include "model/export.h"
#include "model/transforms.h"
#include "pipeline/convert.h"
#include "pipeline/design.h"
#include "pipeline/fitting.h"
#include "pipeline/prune.h"
#include "pipeline/write_tensors.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

// How many of each source part's tensors outlast the pruning.
std::vector<Index> parts_to_keep(const Checkpoint& source, const QuantizeOptions& options) {
  if (!source.folder.empty()) return {std::ssize(source.tensors)};
  const GgufFile file = read_gguf(options.model.model);
  std::vector<Index> sizes;
  auto first = file.tensors.begin();
  for (const Index size : file.part_sizes) {
    sizes.push_back(std::count_if(first, first + size, [&](const Tensor& tensor) {
      return name_after_pruning(tensor.name, options.pruned_layers).has_value();
    }));
    first += size;
  }
  return sizes;
}

QuantizedFile summarize(const Job& job, const fs::path& path) {
  QuantizedFile file;
  for (const TensorInfo& tensor : job.plan.tensors) file.add(tensor);
  file.target = job.target.name;
  file.path = path;
  file.bytes = gguf_size(job.plan.metadata, job.plan.tensors);
  file.tensors = job.plan.tensors;
  if (job.target.preset != nullptr) file.narrow_share = job.plan.narrow_share;
  file.method = job.method_name();
  file.types_are_chosen = job.chooses_types();
  file.transforms = transforms_of(job.plan.metadata);
  return file;
}

// One call of `quantize`. Each of its lists has an entry for each target.
class Run {
 public:
  // All that can be refused without the model is refused before it is downloaded.
  explicit Run(const QuantizeOptions& options)
      : options_(options), asked_(choose_approach(options)), given_(options) {
    if (!options.recipe.empty()) recipe_ = read_recipe(options.recipe);
    std::vector<Target> targets = find_targets(options, recipe_);
    check_mix(options.mix);
    for (const fs::path& file : options.calibration.files) {
      if (!is_present(file)) fail("{}: no such file", file.string());
    }
    for (const Target& target : targets) claim(output_path(options, target.name));

    source_ = open_checkpoint(options.model);
    prune_layers(source_, options.pruned_layers);
    given_.check_against(source_);
    for (const Tensor& tensor : source_.tensors) result_.source.add(tensor);
    for (Target& target : targets) target.weights = result_.source.weights;
    reshapings_ = possible_reshapings(source_, targets, recipe_, options);
    const Checkpoint shaped = reshapings_[0].of(source_);
    with_context(options.recipe.string(), [&] { check_recipe(recipe_, shaped); });
    for (std::size_t i = 0; i < targets.size(); ++i) {
      jobs_.push_back(make_job(shaped, targets[i], options, asked_, given_));
      result_.files.push_back(summarize(jobs_[i], paths_[i]));
      if (jobs_[i].approach.calibrates) calibration_ = jobs_[i].approach;
    }
    if (!options.calibration.files.empty() && !asked_.calibrates && !calibration_ &&
        !options.fold) {
      fail("--calibration would go unused, because {}",
           options.imatrix.empty() ? "these types are not calibrated at --effort none"
                                   : "--imatrix already gives the importance");
    }
    checks_ = options.check && can_run(source_);
    if (options.check && !checks_) {
      notice("The result is not checked: bitmill cannot run this architecture.");
    }
    if (calibration_ || checks_ || options.fold)
      corpus_.emplace(source_, options.calibration.context);
  }

  QuantizeResult foresee() {
    Workload work{jobs_};
    if (calibration_) {
      const CalibrationSupply supply = gather_calibration(
          source_, *corpus_, options_.calibration, calibration_->effort, calibration_->refines());
      work.calibration_texts = supply.texts;
      work.generated_tokens = supply.continuations;
      note_calibration_tokens(token_count(supply.texts) + supply.continuations);
    }
    if (options_.fold) work.trial_tokens = (3 + std::ssize(reshapings_)) * kTrialTokens;
    if (options_.rotate) {
      for (QuantizedFile& file : result_.files) file.transforms.emplace_back(kRunTimeRotation);
    }
    if (checks_) work.check_texts = check_text().texts;
    result_.forecast = forecast(source_, work);
    return std::move(result_);
  }

  QuantizeResult carry_out() {
    require_room();
    if (calibration_ || options_.fold) {
      const Approach approach = calibration_.value_or(asked_);
      texts_ = mingled(calibration_texts(source_, *corpus_, options_.calibration, approach.effort,
                                         approach.refines()));
      if (calibration_) set_aside_for_tuning(calibration_->tuning_tokens(token_count(texts_)));
    }
    if (calibration_ && calibration_->refines()) require_room(survey_disk_bytes(source_, texts_));
    design_ = make_design(source_, jobs_, {options_, given_, texts_, reshapings_, scratch()});
    for (std::size_t i = 0; i < jobs_.size(); ++i)
      result_.files[i] = summarize(jobs_[i], paths_[i]);
    note_calibration_tokens(token_count(texts_) + token_count(tuning_texts_));
    lay_out_files();
    write_files();
    if (checks_) check_files();
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      QuantizedFile& file = result_.files[i];
      const bool sound = !file.verdict || file.verdict->fault.empty();
      file.bytes = writers_[i].bytes();
      file.path = sound ? outputs_[i].commit() : outputs_[i].reject();
      if (!file.types_are_chosen) continue;
      file.recipe = recipe_of(jobs_[i].plan);
      if (sound) file.recipe_path = save_recipe(*file.recipe, paths_[i], options_.replace);
    }
    return std::move(result_);
  }

 private:
  void refuse_to_replace_inputs(const fs::path& path) const {
    refuse_to_replace_source(options_.model, path);
    refuse_to_replace_source({options_.imatrix}, path);
  }

  void claim(const fs::path& path) {
    refuse_to_replace_inputs(path);
    paths_.push_back(path);
    if (!options_.dry_run) {
      outputs_.emplace_back(path, options_.replace);
    } else if (!options_.replace && is_present(path)) {
      notice(fmt::format("{}: already exists; replacing it takes --force.", path.string()));
    }
  }

  fs::path scratch() const { return outputs_[0].scratch_path(); }

  // At once, so that a full disk stops the run early.
  void require_room(Index bytes = 0) const {
    for (const QuantizedFile& file : result_.files) bytes += file.bytes;
    require_free_space(outputs_[0].path().parent_path(), bytes);
  }

  // Tuning learns most from text that the rounding has not been fitted to.
  void set_aside_for_tuning(Index tokens) {
    for (; tokens > 0 && texts_.size() > 1; texts_.pop_back()) {
      tokens -= std::ssize(tuning_texts_.emplace_back(std::move(texts_.back())));
    }
  }

  Recipe recipe_of(const Plan& plan) const {
    Recipe recipe{plan.preset, design_.reshaping};
    for (const TensorInfo& tensor : plan.tensors) {
      if (is_quantizable(tensor)) recipe.types[tensor.name] = tensor.format;
    }
    return recipe;
  }

  void lay_out_files() {
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      const Plan& plan = jobs_[i].plan;
      if (options_.keep_split) {
        writers_.emplace_back(outputs_[i], plan.metadata, plan.tensors,
                              parts_to_keep(source_, options_));
      } else {
        writers_.emplace_back(outputs_[i], plan.metadata, plan.tensors, options_.split_size);
      }
      refuse_to_replace_inputs(outputs_[i].final_path());
    }
  }

  // Files share one pass through the model, unless each is fitted to its own errors.
  void write_files() {
    TargetFiles calibrated(design_.model);
    TargetFiles uncalibrated(design_.model);
    std::set<std::string> gaps;
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      if (jobs_[i].approach.refines()) {
        write_refined(i);
        continue;
      }
      (jobs_[i].approach.calibrates ? calibrated : uncalibrated).add(writers_[i]);
      gaps.insert(jobs_[i].gaps.begin(), jobs_[i].gaps.end());
    }
    if (!calibrated.empty()) {
      write_calibrated({design_.model, *calibration_, given_, design_.survey, calibrated}, texts_,
                       gaps);
    }
    write_the_rest(design_.model, given_, calibrated);
    write_the_rest(design_.model, given_, uncalibrated);
  }

  void write_refined(std::size_t job) {
    TargetFiles file(design_.model);
    file.add(writers_[job]);
    write_fitted({design_.model, jobs_[job].approach, given_, design_.survey, file}, texts_,
                 writers_[job].path());
    write_the_rest(design_.model, given_, file);
    if (tuning_texts_.empty()) return;
    result_.files[job].tuning = tune(design_.model, tuning_texts_, writers_[job], scratch());
  }

  void note_calibration_tokens(Index tokens) {
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      if (jobs_[i].approach.calibrates) result_.files[i].calibration_tokens = tokens;
    }
  }

  EvaluationSet check_text() const {
    if (!options_.check_all_text) return check_set(*corpus_, asked_.effort);
    const Index context = Chunking().context;
    return {Corpus(source_, context).check(INT64_MAX, context)};
  }

  void check_files() {
    std::deque<Checkpoint> reopened;
    std::vector<const Checkpoint*> models;
    for (const GgufWriter& writer : writers_) {
      models.push_back(&reopened.emplace_back(open_checkpoint({writer.path().string()})));
    }
    const std::vector<Verdict> verdicts = check_outputs(models, source_, check_text());
    for (std::size_t i = 0; i < verdicts.size(); ++i) result_.files[i].verdict = verdicts[i];
  }

  const QuantizeOptions& options_;
  Approach asked_;
  GivenImportance given_;
  Recipe recipe_;
  Checkpoint source_;
  std::vector<Reshaping> reshapings_;
  std::optional<Corpus> corpus_;
  std::optional<Approach> calibration_;  // That of the jobs that calibrate, which all agree.
  bool checks_ = false;
  std::vector<fs::path> paths_;
  std::deque<StagedOutput> outputs_;
  std::vector<Job> jobs_;
  std::vector<Text> texts_;
  std::vector<Text> tuning_texts_;
  Design design_;
  std::deque<GgufWriter> writers_;
  QuantizeResult result_;
};

}  // namespace

fs::path output_path(const QuantizeOptions& options, std::string_view target) {
  const fs::path& output = options.output;
  const bool several = options.targets.size() > 1;
  if (several && (output.extension() == ".gguf" || fs::is_regular_file(output))) {
    fail("{}: with several targets, -o names a folder", output.string());
  }
  const bool is_folder = several || !output.has_filename() || fs::is_directory(output);
  return is_folder ? output / fmt::format("{}-{}.gguf", model_name(options.model), target) : output;
}

QuantizeResult quantize(const QuantizeOptions& options) {
  const Stopwatch clock;
  Run run(options);
  QuantizeResult result = options.dry_run ? run.foresee() : run.carry_out();
  result.seconds = clock.seconds();
  return result;
}

}  // namespace bitmill
