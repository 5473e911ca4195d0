#include "pipeline/smallest.h"

#include <algorithm>
#include <cmath>

#include "base/output.h"
#include "containers/paths.h"
#include "pipeline/output_file.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  std::string target;
  double bits;
};

std::vector<Candidate> candidates_by_size(const QuantizeOptions& options) {
  const Checkpoint source = open_checkpoint(options.model);
  if (!can_run(source))
    fail("{}: --max-kl needs an architecture that bitmill can run", source.origin);
  std::vector<Candidate> candidates;
  for (const Target& target : find_targets(options)) {
    Share size;
    for (const TensorInfo& tensor : plan_target(source, target, true).tensors) {
      size.add(tensor);
    }
    candidates.push_back({target.name, size.bits_per_weight()});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::bits);
  return candidates;
}

// The first that has `bits`, or else the last.
std::size_t place_with(std::span<const Candidate> candidates, double bits) {
  const auto all_but_last = candidates.first(candidates.size() - 1);
  return std::ranges::lower_bound(all_but_last, bits, {}, &Candidate::bits) - all_but_last.begin();
}

// `folder` holds the file, or its parts, and nothing else.
fs::path publish(const fs::path& folder, const fs::path& path, bool replace) {
  const std::vector<std::string> parts = names_in(folder);
  StagedOutput output(path, replace);
  output.split(std::ssize(parts));
  for (Index i = 0; i < std::ssize(parts); ++i) {
    fs::rename(folder / parts[i], part_path(output.path(), i, std::ssize(parts)));
  }
  return output.commit();
}

}  // namespace

QuantizeResult quantize_to_kl(const QuantizeOptions& options, double most_kl) {
  const Stopwatch clock;
  QuantizeOptions trial = options;
  trial.targets = {""};
  // Any of these names may turn out to be the one, and none should be refused after the work.
  const auto final_path = [single = trial](const std::string& target) {
    return output_path(single, {target});
  };
  for (const Target& target : find_targets(options)) {
    if (target.scheme != nullptr)
      fail("--max-kl searches among GGUF targets, and {} is a folder", target.name);
    const fs::path path = final_path(target.name);
    refuse_to_replace_inputs(options, path);
    const StagedOutput claim(path, options.replace);
  }
  const StagedOutput work(final_path("any") += ".search", /*replace=*/true);
  const std::vector<Candidate> candidates = candidates_by_size(options);
  trial.check = trial.check_all_text = true;

  std::optional<QuantizeResult> best;
  std::string last_finding;
  // A 4.5-bit file has a KL of about 0.03, and each further bit takes three quarters of it away.
  const auto bits_needed = [&](double bits, double kl) {
    return bits + std::log2(kl / most_kl) / 2;
  };
  double guess = bits_needed(4.5, 0.03);
  for (std::span<const Candidate> open = candidates; !open.empty();) {
    const std::size_t place = place_with(open, guess);
    const Candidate& candidate = open[place];
    trial.targets = {candidate.target};
    trial.output = work.path() / candidate.target / "model.gguf";
    QuantizeResult result = quantize(trial);
    const Verdict verdict = result.files[0].verdict.value();
    const double kl = verdict.divergence.kl.mean;
    last_finding =
        fmt::format("{} has {:.2f} bits per weight and a KL of {:.4g}{}", candidate.target,
                    candidate.bits, kl, verdict.fault.empty() ? "" : ", which is nonsense");
    notice(last_finding + ".");
    guess = bits_needed(candidate.bits, kl);
    if (verdict.fault.empty() && kl <= most_kl) {
      if (best) fs::remove_all(best->files[0].path.parent_path());
      best = std::move(result);
      open = open.first(place);
    } else {
      fs::remove_all(trial.output.parent_path());
      open = open.subspan(place + 1);
    }
  }
  if (!best)
    fail("{}: no target meets --max-kl {}: {}", options.model.model, most_kl, last_finding);
  QuantizedFile& file = best->files[0];
  if (file.recipe) fs::remove(file.recipe_path);
  file.path = publish(file.path.parent_path(), final_path(file.target), options.replace);
  if (file.recipe)
    file.recipe_path = save_recipe(*file.recipe, final_path(file.target), options.replace);
  best->seconds = clock.seconds();
  return std::move(*best);
}

}  // namespace bitmill
