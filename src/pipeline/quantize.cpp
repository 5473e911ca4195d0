#include "pipeline/quantize.h"

#include <algorithm>

#include "containers/imatrix.h"
#include "methods/error_feedback.h"
#include "pipeline/convert.h"
#include "pipeline/target_files.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

// What the options come to.
struct Approach {
  Effort effort;
  Method method;  // kAuto stands for our own form of error feedback.
  bool calibrates;

  bool feeds_back() const { return method == Method::kAuto || method == Method::kGptq; }
};

Approach choose_approach(const QuantizeOptions& options) {
  const bool has_imatrix = !options.imatrix.empty();
  const bool has_text = !options.calibration.files.empty();
  Method method = options.method;
  const bool importance_suffices = has_imatrix && !has_text && method != Method::kGptq;
  const Effort effort =
      options.effort.value_or(importance_suffices ? Effort::kFast : Effort::kDefault);
  if (method == Method::kAuto && effort < Effort::kDefault) {
    method = effort == Effort::kFast || has_imatrix ? Method::kImatrix : Method::kRtn;
  }
  const bool calibrates = method != Method::kRtn && !(method == Method::kImatrix && has_imatrix);
  if (calibrates && effort == Effort::kNone)
    fail("this --method has to calibrate, which --effort none rules out");
  if (has_imatrix && method == Method::kRtn) fail("--method rtn has no use for --imatrix");
  if (has_text && !calibrates) {
    fail("--calibration would go unused, because {}", has_imatrix
                                                          ? "--imatrix already gives the importance"
                                                          : "plain rounding does not calibrate");
  }
  // Importance settles on far less text than a Hessian does.
  const bool brief = method == Method::kImatrix && !options.effort;
  return {brief ? Effort::kFast : effort, method, calibrates};
}

std::string describe(Method method) {
  if (method == Method::kRtn) return "plain rounding";
  return method == Method::kImatrix ? "importance-weighted rounding" : "error feedback";
}

std::vector<const Preset*> find_presets(const std::vector<std::string>& targets) {
  std::vector<const Preset*> presets;
  for (const std::string& target : targets) {
    const Preset* preset = &find_preset(target);
    if (std::find(presets.begin(), presets.end(), preset) == presets.end())
      presets.push_back(preset);
  }
  if (presets.empty()) fail("no target is named");
  return presets;
}

fs::path output_path(const QuantizeOptions& options, const Checkpoint& source,
                     const Preset& preset) {
  const std::string name = fmt::format("{}-{}.gguf", source.name, preset.name);
  if (options.targets.size() > 1 && options.output.extension() == ".gguf") {
    fail("{}: with several targets, -o names a folder", options.output.string());
  }
  const bool is_folder = options.targets.size() > 1 || !options.output.has_filename() ||
                         fs::is_directory(options.output);
  fs::path path = is_folder ? options.output / name : options.output;
  refuse_to_replace_source(options.model, path);
  return path;
}

// The importance that a file gives, checked against the model before any work starts.
class GivenImportance {
 public:
  GivenImportance(const fs::path& path, const Checkpoint& model) {
    if (path.empty()) return;
    imatrix_ = read_imatrix(path);
    Index covered = 0;
    std::vector<std::string> missing;
    for (const Tensor& tensor : model.tensors) {
      const auto entry = imatrix_.entries.find(tensor.name);
      if (entry == imatrix_.entries.end()) {
        if (is_quantizable(tensor) && role_of(tensor.name).layer >= 0)
          missing.push_back(tensor.name);
        continue;
      }
      ++covered;
      const Index expected = tensor.cols() * (tensor.shape.size() > 2 ? tensor.shape[2] : 1);
      if (std::ssize(entry->second.sums) != expected) {
        fail("{}: has {} values for {}, which needs {}; it is for another model", path.string(),
             entry->second.sums.size(), tensor.name, expected);
      }
    }
    if (covered == 0) fail("{}: names no tensor of {}", path.string(), model.origin);
    if (!missing.empty()) {
      notice(fmt::format("{}: has nothing for {} tensors, such as {}", path.string(),
                         missing.size(), missing[0]));
    }
  }

  // Expert after expert; empty if there is none.
  std::vector<float> of(const std::string& tensor) const {
    const auto entry = imatrix_.entries.find(tensor);
    return entry == imatrix_.entries.end() ? std::vector<float>{} : entry->second.importance();
  }

 private:
  Imatrix imatrix_;
};

void write_calibrated(const Checkpoint& source, std::span<const Text> texts,
                      const Approach& approach, const GivenImportance& given, TargetFiles& files) {
  const auto write = [&](std::span<const std::string> names, const InputStatistics& statistics) {
    std::unique_ptr<Rounding> rounding;
    if (approach.feeds_back()) {
      const Damping damping = approach.method == Method::kGptq ? kPublishedDamping : kBroadDamping;
      rounding = ErrorFeedback::make(statistics.products(), damping, given.of(names[0]));
      if (!rounding) {
        notice(fmt::format("{}: its Hessian cannot be factored, so it gets no error feedback",
                           names[0]));
      }
    }
    if (!rounding) rounding = std::make_unique<NearestRounding>(statistics.importance());
    for (const std::string& name : names) {
      files.write(&source.at(name) - source.tensors.data(),
                  std::array<const Rounding*, 1>{rounding.get()});
    }
  };
  using Detail = InputStatistics::Detail;
  calibrate(source, texts, approach.feeds_back() ? Detail::kProducts : Detail::kSquares,
            "Calibrating and quantizing", write);
}

// Whatever calibration has not reached.
void write_the_rest(const Checkpoint& source, const GivenImportance& given, TargetFiles& files) {
  double total = 0;
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    if (!files.is_written(i)) total += static_cast<double>(source.tensors[i].elements());
  }
  std::optional<Progress> progress;
  if (constexpr double kWorthShowing = 1e7; total > kWorthShowing)
    progress.emplace("Quantizing", total);
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    if (files.is_written(i)) continue;
    const Tensor& tensor = source.tensors[i];
    const std::vector<float> importance = given.of(tensor.name);
    const std::size_t width = importance.empty() ? 0 : tensor.cols();
    std::deque<NearestRounding> methods;
    std::vector<const Rounding*> roundings;
    do {
      roundings.push_back(
          &methods.emplace_back(std::span(importance).subspan(roundings.size() * width, width)));
    } while (roundings.size() * width < importance.size());
    files.write(i, roundings);
    if (progress) progress->advance(static_cast<double>(tensor.elements()));
  }
}

void check_files(const Checkpoint& source, const Corpus& corpus, Effort effort, TargetFiles& files,
                 std::vector<QuantizedFile>& results) {
  std::deque<Checkpoint> reopened;
  std::vector<const Checkpoint*> outputs;
  for (const TargetFiles::File& file : files.files()) {
    outputs.push_back(&reopened.emplace_back(open_checkpoint({file.writer.path().string()})));
  }
  const std::vector<Verdict> verdicts = check_outputs(outputs, source, corpus, effort);
  for (std::size_t i = 0; i < results.size(); ++i) results[i].verdict = verdicts[i];
}

QuantizedFile summarize(const Plan& plan, fs::path path) {
  QuantizedFile file{std::string(plan.preset->name),
                     std::move(path),
                     gguf_size(plan.metadata, plan.tensors),
                     {},
                     {},
                     {}};
  for (const TensorInfo& tensor : plan.tensors) {
    file.total.add(tensor);
    file.by_type[std::string(tensor.format->name)].add(tensor);
  }
  return file;
}

}  // namespace

QuantizeResult quantize(const QuantizeOptions& options) {
  const Stopwatch clock;
  Approach approach = choose_approach(options);
  const std::vector<const Preset*> presets = find_presets(options.targets);
  const Checkpoint source = open_checkpoint(options.model);
  const GivenImportance given(options.imatrix, source);

  QuantizeResult result;
  TargetFiles files(source);
  for (const Preset* preset : presets) {
    Plan plan = make_plan(source, *preset, options.tensor_types, approach.method != Method::kRtn);
    const fs::path path = output_path(options, source, *preset);
    result.files.push_back(summarize(plan, path));
    if (!options.dry_run) files.add(std::move(plan), path, options.replace, options.split_size);
  }
  result.method = describe(approach.method);
  if (options.dry_run) return result;

  bool rounds = false;
  for (std::size_t i = 0; i < source.tensors.size(); ++i)
    rounds = rounds || files.needs_rounding(i);
  if (!rounds) {
    approach.calibrates = false;
    result.method = "conversion";
  }
  if (approach.calibrates && !can_run(source)) {
    fail(
        "{}: bitmill cannot run the architecture '{}', so it cannot calibrate; use --imatrix FILE "
        "or --effort none",
        source.origin, source.metadata.text("general.architecture").value_or(""));
  }
  const bool checks = options.check && can_run(source);
  if (options.check && !checks)
    notice("The result is not checked: bitmill cannot run this architecture.");
  std::optional<Corpus> corpus;
  if (approach.calibrates || checks) corpus.emplace(source, options.calibration.context);

  if (approach.calibrates) {
    const std::vector<Text> texts =
        calibration_texts(source, *corpus, options.calibration, approach.effort);
    result.calibration_tokens = token_count(texts);
    write_calibrated(source, texts, approach, given, files);
  }
  write_the_rest(source, given, files);
  if (checks) check_files(source, *corpus, approach.effort, files, result.files);

  for (std::size_t i = 0; i < result.files.size(); ++i) {
    QuantizedFile& summary = result.files[i];
    TargetFiles::File& file = files.files()[i];
    const bool sound = !summary.verdict || summary.verdict->fault.empty();
    summary.bytes = file.writer.bytes();
    summary.path = sound ? file.output.commit() : file.output.reject();
  }
  result.seconds = clock.seconds();
  return result;
}

}  // namespace bitmill
