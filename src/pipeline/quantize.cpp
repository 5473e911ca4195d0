#include "pipeline/quantize.h"

#include <algorithm>
#include <deque>

#include "base/machine.h"
#include "base/memory_cap.h"
#include "containers/gguf.h"
#include "containers/paths.h"
#include "model/export.h"
#include "model/model_keys.h"
#include "model/transforms.h"
#include "pipeline/brief.h"
#include "pipeline/continuations.h"
#include "pipeline/design.h"
#include "pipeline/fitting.h"
#include "pipeline/output_file.h"
#include "pipeline/provenance.h"
#include "pipeline/prune.h"
#include "pipeline/trained_grid.h"
#include "pipeline/write_tensors.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

QuantizedFile summarize(const Job& job, const fs::path& path) {
  QuantizedFile file;
  for (const TensorInfo& tensor : job.plan.tensors) file.add(tensor);
  file.target = job.target.name;
  file.path = path;
  file.bytes = job.target.scheme != nullptr ? file.total.bytes
                                            : gguf_size(job.plan.metadata, job.plan.tensors);
  file.tensors = job.plan.tensors;
  if (job.target.preset != nullptr) file.narrow_share = job.plan.narrow_share;
  file.method = job.method_name();
  file.types_are_chosen = job.chooses_types();
  file.transforms = transforms_of(job.plan.metadata);
  return file;
}

// The targets that share their work: any GGUF files, or one folder. Each of its lists has an entry
// for each target.
class Run {
 public:
  // All that can be refused without the model is refused before it is downloaded.
  Run(const QuantizeOptions& options, std::vector<Target> targets, const Recipe& recipe)
      : options_(options),
        targets_(std::move(targets)),
        recipe_(recipe),
        asked_(choose_approach(options)),
        given_(options) {
    for (const fs::path& file : options.calibration.files) {
      if (!is_present(file)) fail("{}: no such file", file.string());
    }
    for (const Target& target : targets_) claim(output_path(options, target));
  }

  void plan(const Checkpoint& source) {
    adopt(source);
    given_.check_against(source_);
    reshapings_ = possible_reshapings(source_, targets_, recipe_, options_);
    const Checkpoint shaped = reshapings_[0].of(in_prepared_shape(source_, asked_.preparation));
    with_context(options_.recipe.string(), [&] { check_recipe(recipe_, shaped); });
    for (const Target& target : targets_)
      jobs_.push_back(make_job(shaped, target, options_, asked_, given_));
    if (!options_.calibration.files.empty() && !asked_.calibrates && !reads_text()) {
      fail("--calibration would go unused, because {}",
           options_.imatrix.empty() ? "these types are not calibrated at --effort none"
                                    : "--imatrix already gives the importance");
    }
    checks_ = options_.check && can_run(source_);
    if (options_.check && !checks_) {
      notice("The result is not checked: bitmill cannot run this architecture.");
    }
    if (reads_text() || checks_) corpus_.emplace(source_, options_.calibration.context);
    gather_text();
    fit_into_memory();
    summarize_all(token_count(supply_.texts) + supply_.continuations);
  }

  QuantizeResult foresee() {
    const MemoryCap cap(paging_cap_);
    if (options_.rotate) {
      for (QuantizedFile& file : result_.files) file.transforms.emplace_back(kRunTimeRotation);
    }
    if (active_device().accelerator() != nullptr)
      notice("The estimates are for the processor alone.");
    result_.forecast = forecast(source_, workload());
    return std::move(result_);
  }

  QuantizeResult carry_out() {
    const MemoryCap cap(paging_cap_);
    std::vector<StagedOutput*> staged;
    for (Output& output : outputs_) staged.push_back(&output.staged());
    work_.emplace(staged,
                  describe_run(options_, source_, jobs_, supply_.texts, supply_.continuations));
    const auto drop_work = [&] {
      for (StagedOutput* output : staged) output->on_leaving(StagedOutput::Leftovers::kDiscard);
    };
    try {
      make_files();
    } catch (const Setback&) {
      throw;
    } catch (const Error&) {
      drop_work();  // The same command would fail in the same way.
      throw;
    }
    drop_work();
    commit();
    return std::move(result_);
  }

 private:
  void claim(const fs::path& path) {
    refuse_to_replace_inputs(options_, path);
    paths_.push_back(path);
    if (!options_.dry_run) {
      outputs_.emplace_back(path, options_);
    } else if (!options_.replace && is_present(path)) {
      notice(fmt::format("{}: already exists; replacing it takes --force.", path.string()));
    }
  }

  void adopt(const Checkpoint& source) {
    for (const Tensor& tensor : source.tensors) result_.source.add(tensor);
    for (Target& target : targets_) target.weights = result_.source.weights;
    source_ = widened(source);
    if (const Scheme* scheme = targets_[0].scheme) {
      if (can_run(source_)) source_ = without_fusions(source_);
      meet_need(*scheme, source_, asked_);
    }
    const bool keeps_basis = !options_.fold && !options_.rotate && !asked_.preparation.present();
    if (keeps_basis && std::ranges::contains(targets_, "Q4_0", &Target::name))
      recover_trained_grids(source_);
  }

  // That of the jobs that calibrate, which all agree.
  const Approach& calibration() const {
    const auto job =
        std::ranges::find_if(jobs_, [](const Job& one) { return one.approach.calibrates; });
    return job != jobs_.end() ? job->approach : asked_;
  }

  bool reads_text() const {
    const Scheme* scheme = targets_[0].scheme;
    return std::ranges::any_of(jobs_, [](const Job& job) { return job.approach.calibrates; }) ||
           options_.fold || asked_.preparation.needs_text() ||
           (scheme != nullptr && scheme->inputs.needs_factor());
  }

  void gather_text() {
    if (!reads_text()) return;
    const Approach& approach = calibration();
    const Effort effort = approach.calibrates || options_.fold ? approach.effort : Effort::kFast;
    supply_ = gather_calibration(source_, *corpus_, text_options_, effort, approach.refines());
  }

  Workload workload() const {
    Workload work{jobs_, supply_.texts, supply_.continuations};
    if (options_.fold) work.trial_tokens = (3 + std::ssize(reshapings_)) * kTrialTokens;
    if (checks_) work.check_texts = check_text().texts;
    return work;
  }

  // Paging costs only time, so it comes before anything is given up.
  void fit_into_memory() {
    const Index memory = options_.memory > 0 ? options_.memory : machine_memory();
    // Far more than any stage takes, which spares most runs the forecast.
    const Index ample = 8 * result_.source.weights +
                        (Index{1} << 17) * (token_count(supply_.texts) + supply_.continuations) +
                        (Index{1} << 30);
    for (Index least = ample; least > memory;) {
      for (const Index cap : {Index{0}, memory}) {
        const MemoryCap scope(paging_cap_ = cap);
        least = forecast(source_, workload()).peak_bytes;
        if (least <= memory) return;
      }
      const char* given_up = economize();
      if (given_up == nullptr) {
        fail(
            "{}: this needs {} MB of memory, and {} {} MB; fewer --tokens or a lower --effort need "
            "less",
            source_.origin, ceil_div(least, 1'000'000),
            options_.memory > 0 ? "--memory allows" : "the machine has", memory / 1'000'000);
      }
      notice(fmt::format("To stay within {} MB of memory, {}.", memory / 1'000'000, given_up));
    }
  }

  // Gives up what is worth least for its memory, and says what. Null if nothing may be.
  const char* economize() {
    if (supply_.continuations > 0) {
      text_options_.may_generate = false;
      gather_text();
      return "the model writes no calibration text of its own";
    }
    if (options_.method != Method::kAuto || options_.fold || !calibration().feeds_back())
      return nullptr;
    const bool refines = calibration().refines();
    for (Job& job : jobs_) {
      job.approach.differentiates = false;
      if (job.approach.calibrates && !refines) job.approach.method = Method::kImatrix;
    }
    return refines ? "types are not chosen, and layers are not fitted to the original"
                   : "errors are not fed back";
  }

  void summarize_all(Index calibration_tokens) {
    result_.files.clear();
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      const Json provenance = provenance_of(jobs_[i], source_, options_);
      if (jobs_[i].rounds && options_.records_provenance)
        jobs_[i].plan.metadata.set(kProvenanceKey, provenance.dump());
      QuantizedFile& file = result_.files.emplace_back(summarize(jobs_[i], paths_[i]));
      file.provenance = provenance;
      if (jobs_[i].approach.calibrates || asked_.preparation.needs_text())
        file.calibration_tokens = calibration_tokens;
    }
  }

  // At once, so that a full disk stops the run early.
  void require_room() {
    Index bytes =
        calibration().refines() && reads_text()
            ? survey_disk_bytes(source_, token_count(supply_.texts) + supply_.continuations)
            : 0;
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      const bool has_draft = jobs_[i].target.scheme != nullptr ||
                             (jobs_[i].approach.tunes && jobs_[i].approach.refines());
      bytes += (has_draft ? 2 : 1) * result_.files[i].bytes -
               bytes_on_disk(outputs_[i].staged().path().parent_path());
    }
    require_free_space(work_->path(), bytes);
  }

  void complete_texts() {
    texts_ = supply_.texts;
    if (supply_.continuations > 0) {
      const Json own = work_->recall("texts").value_or(Json());
      const auto written = own.is_null()
                               ? write_continuations(source_, *corpus_, supply_.continuations)
                               : own.get<std::vector<Text>>();
      if (own.is_null()) work_->keep("texts", written);
      texts_.insert(texts_.end(), written.begin(), written.end());
    }
    texts_ = mingled(std::move(texts_));
    // Tuning learns most from text that the rounding has not been fitted to.
    Index tokens = calibration().tuning_tokens(token_count(texts_));
    if (options_.method == Method::kQat && tokens == 0)
      notice("There is too little text to tune on, so that step is left out.");
    for (; tokens > 0 && texts_.size() > 1; texts_.pop_back()) {
      tokens -= std::ssize(tuning_texts_.emplace_back(std::move(texts_.back())));
    }
  }

  void make_files() {
    require_room();
    complete_texts();
    design_ = make_design(source_, jobs_,
                          {options_, given_, texts_, reshapings_, asked_.preparation, *work_});
    summarize_all(token_count(texts_) + token_count(tuning_texts_));
    write_tensors();
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      Checkpoint written = design_.model;
      written.tensors = outputs_[i].writer().read_back();
      if (is_tuned(jobs_[i]))
        result_.files[i].tuning = tune(design_.model, tuning_texts_, written, work_->path());
      written.metadata.set(kProvenanceKey, result_.files[i].provenance.dump());
      result_.files[i].bytes = outputs_[i].finish(written);
    }
    if (checks_) check_files();
  }

  bool is_tuned(const Job& job) const { return job.approach.refines() && !tuning_texts_.empty(); }

  // Files share one pass through the model, unless each is fitted to its own errors.
  void write_tensors() {
    std::map<std::string, std::vector<const TensorWriter*>> writers;
    std::map<std::string, std::vector<const Job*>> sharing;
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      const Approach& approach = jobs_[i].approach;
      const std::string pass = approach.refines()    ? fmt::format("fitted-{}", i)
                               : approach.calibrates ? "calibrated"
                                                     : "plain";
      writers[pass].push_back(&outputs_[i].lay_out(source_, jobs_[i], is_tuned(jobs_[i]),
                                                   work_->path() / fmt::format("tensors-{}", i)));
      sharing[pass].push_back(&jobs_[i]);
    }
    // With no importance to guide it, a search clips a folder's long groups more than is good.
    const Scheme* scheme = targets_[0].scheme;
    const bool hurries = asked_.method == Method::kRtn && scheme != nullptr &&
                         scheme->levels == Scheme::Levels::kIntegers;
    const ScaleSearch search = hurries ? ScaleSearch::kHurried : ScaleSearch::kThorough;
    std::map<std::string, TargetFiles> passes;
    for (const auto& [pass, files] : writers)
      passes.try_emplace(pass, design_.model, files, *work_, pass, search);
    for (auto& [pass, files] : passes) {
      const Approach& approach = sharing[pass][0]->approach;
      const CalibratedWriter writer{design_.model,  approach, given_,
                                    design_.survey, files,    token_count(texts_)};
      std::set<std::string> gaps;
      for (const Job* job : sharing[pass]) gaps.insert(job->gaps.begin(), job->gaps.end());
      if (approach.calibrates && !files.is_complete()) {
        approach.refines() ? write_fitted(writer, texts_, *writers[pass][0])
                           : write_calibrated(writer, texts_, gaps);
      }
      write_the_rest(design_.model, given_, asked_.method, files);
      if (approach.calibrates) files.save();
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
    for (const Output& output : outputs_) models.push_back(&reopened.emplace_back(output.reopen()));
    const std::vector<Verdict> verdicts = check_outputs(models, source_, check_text());
    for (std::size_t i = 0; i < verdicts.size(); ++i) result_.files[i].verdict = verdicts[i];
  }

  Recipe recipe_of(const Plan& plan) const {
    Recipe recipe{plan.preset, design_.reshaping};
    for (const TensorInfo& tensor : plan.tensors) {
      if (is_quantizable(tensor)) recipe.types[tensor.name] = tensor.format;
    }
    return recipe;
  }

  void commit() {
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      QuantizedFile& file = result_.files[i];
      const bool sound = !file.verdict || file.verdict->fault.empty();
      file.path = sound ? outputs_[i].staged().commit() : outputs_[i].staged().reject();
      if (!file.types_are_chosen || jobs_[i].target.scheme != nullptr) continue;
      file.recipe = recipe_of(jobs_[i].plan);
      if (sound) file.recipe_path = save_recipe(*file.recipe, paths_[i], options_.replace);
    }
  }

  const QuantizeOptions& options_;
  std::vector<Target> targets_;
  const Recipe& recipe_;
  Approach asked_;
  GivenImportance given_;
  Checkpoint source_;
  std::vector<Reshaping> reshapings_;
  std::optional<Corpus> corpus_;
  CalibrationOptions text_options_ = options_.calibration;
  CalibrationSupply supply_;
  bool checks_ = false;
  Index paging_cap_ = 0;

  std::vector<fs::path> paths_;
  std::deque<Output> outputs_;
  std::vector<Job> jobs_;
  std::optional<WorkFolder> work_;
  std::vector<Text> texts_;
  std::vector<Text> tuning_texts_;
  Design design_;
  QuantizeResult result_;
};

void add_to(QuantizeResult& all, QuantizeResult part) {
  all.source = part.source;
  std::ranges::move(part.files, std::back_inserter(all.files));
  if (!part.forecast) return;
  all.forecast = all.forecast ? all.forecast->followed_by(*part.forecast) : *part.forecast;
}

}  // namespace

QuantizeResult quantize(const QuantizeOptions& options) {
  const Stopwatch clock;
  const Recipe recipe = options.recipe.empty() ? Recipe() : read_recipe(options.recipe);
  std::deque<Run> runs;
  std::vector<Target> files;
  for (const Target& target : find_targets(options, recipe)) {
    if (target.scheme != nullptr) {
      runs.emplace_back(options, std::vector{target}, recipe);
    } else {
      files.push_back(target);
    }
  }
  if (!files.empty()) runs.emplace_front(options, std::move(files), recipe);

  Checkpoint source = open_checkpoint(options.model);
  prune_layers(source, options.pruned_layers);
  for (Run& run : runs) run.plan(source);
  QuantizeResult result;
  for (; !runs.empty(); runs.pop_front())
    add_to(result, options.dry_run ? runs[0].foresee() : runs[0].carry_out());
  result.seconds = clock.seconds();
  return result;
}

}  // namespace bitmill
