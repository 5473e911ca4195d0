#include "cli/summaries.h"

#include <fmt/format.h>

#include "cli/terminal.h"
#include "model/transforms.h"

namespace bitmill::cli {
namespace {

void print_shares(std::string_view title, const std::map<std::string, Share>& shares,
                  const Composition* with_types) {
  fmt::print("\n{:<20}{:>8}{:>16}{:>12}{:>8}\n", title, "tensors", "weights", "size", "bits");
  for (const auto& [name, share] : shares) {
    fmt::print("{:<20}{:>8}{:>16}{:>12}{:>8.3f}", printable(name), share.tensors,
               format_count(share.weights), format_bytes(share.bytes), share.bits_per_weight());
    if (with_types != nullptr)
      fmt::print("  {}", fmt::join(with_types->types_by_role.at(name), " "));
    fmt::print("\n");
  }
}

void print_transforms(const std::vector<std::string>& transforms) {
  if (transforms.empty()) return;
  fmt::print(
      "  changed by {}\n"
      "             so the original's LoRA adapters, control vectors and projectors do not fit\n",
      printable(fmt::format("{}", fmt::join(transforms, ", "))));
  if (!std::ranges::contains(transforms, kRunTimeRotation)) return;
  fmt::print(
      "  WARNING    needs a llama.cpp that reads the prism.hadamard keys;\n"
      "             older runtimes run this file wrongly, and give no error\n");
}

void print_file(const QuantizedFile& file, bool dry_run) {
  fmt::print("{} {}\n", dry_run ? "Would write" : "Wrote", printable(file.path.string()));
  fmt::print("  size       {} ({} bytes), {:.3f} bits per weight\n", format_bytes(file.bytes),
             format_count(file.bytes), file.total.bits_per_weight());
  std::string types;
  for (const auto& [name, share] : file.by_type) {
    const double percent =
        100 * static_cast<double>(share.weights) / static_cast<double>(file.total.weights);
    if (percent >= 0.5)
      types += fmt::format("{}{} {:.0f}%", types.empty() ? "" : ", ", name, percent);
  }
  fmt::print("  types      {}\n", types);
  if (dry_run && file.types_are_chosen) {
    fmt::print("             as llama.cpp has them; the run chooses its own within this size\n");
  }
  if (file.narrow_share > 0.5) {
    fmt::print(
        "             {:.0f}% of the weights are in rows that {}'s blocks do not divide,\n"
        "             so they have other types and the file is larger than the name suggests\n",
        100 * file.narrow_share, file.target);
  }
  fmt::print("  method     {}", file.method);
  if (file.calibration_tokens > 0)
    fmt::print(", calibrated on {} tokens", format_count(file.calibration_tokens));
  if (file.tuning && file.tuning->after < file.tuning->before) fmt::print(", and tuned");
  fmt::print("\n");
  print_transforms(file.transforms);
  if (!file.recipe_path.empty())
    fmt::print("  recipe     {}\n", printable(file.recipe_path.string()));
  if (!file.verdict) return;
  const Divergence& divergence = file.verdict->divergence;
  fmt::print("  KL         {:.4f} ± {:.4f} from the original, on {} unseen tokens\n",
             divergence.kl.mean, divergence.kl.standard_error, format_count(file.verdict->tokens));
  fmt::print("  top token  the same as the original's {:.1f}% of the time\n",
             100 * divergence.top1.mean);
}

void print_forecast(const Forecast& forecast) {
  std::vector<std::string> stages;
  for (const auto& [name, seconds] : {std::pair{"writing text", forecast.generation_seconds},
                                      std::pair{"calibrating", forecast.calibration_seconds},
                                      std::pair{"rounding", forecast.rounding_seconds},
                                      std::pair{"checking", forecast.check_seconds}}) {
    if (seconds > 0) stages.push_back(fmt::format("{} {}", name, format_duration(seconds)));
  }
  fmt::print("Estimate for this machine\n  time       {} ({})\n  memory     {} at the peak\n",
             format_duration(forecast.seconds()), fmt::join(stages, ", "),
             format_bytes(forecast.peak_bytes));
}

}  // namespace

void print_types(const Composition& composition) {
  print_shares("type", composition.by_type, nullptr);
}

void print_roles(const Composition& composition) {
  print_shares("role", composition.by_role, &composition);
}

void print_summary(const QuantizeResult& result) {
  for (const QuantizedFile& file : result.files) {
    print_file(file, result.forecast.has_value());
    if (!result.forecast) continue;
    print_roles(file);
    fmt::print("\n");
  }
  if (result.forecast) print_forecast(*result.forecast);
}

void print_summary(const Imatrix& imatrix, const std::filesystem::path& path) {
  fmt::print("Wrote {}: {} tensors, {} chunks of {} tokens\n", printable(path.string()),
             imatrix.entries.size(), imatrix.chunk_count, imatrix.chunk_size);
}

}  // namespace bitmill::cli
