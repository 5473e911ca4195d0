#include "pipeline/target.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "containers/gguf.h"
#include "formats/folder_formats.h"
#include "pipeline/folder_plan.h"
#include "text/suggestion.h"

namespace bitmill {
namespace {

// For the keys that are set after the types are, and the headers of further parts.
constexpr Index kSpareBytes = 4096;

Index size_of(const Plan& plan) { return gguf_size(plan.metadata, plan.tensors); }

std::string size_name(Index bytes) {
  auto value = static_cast<double>(bytes);
  std::string_view units = "KMGT";
  for (value /= 1000; value >= 1000 && units.size() > 1; units.remove_prefix(1)) value /= 1000;
  return fmt::format("{:.4g}{}B", value, units.front());
}

std::vector<Plan> plans_by_size(const Checkpoint& model, const Target& target,
                                bool has_importance) {
  std::vector<std::pair<Index, Plan>> sized;
  for (const std::string& name : targets_worth_searching()) {
    Plan plan = make_plan(model, find_preset(name), target.mix, has_importance);
    const Index size = size_of(plan);
    sized.emplace_back(size, std::move(plan));
  }
  std::ranges::stable_sort(sized, {}, [](const auto& entry) { return entry.first; });
  std::vector<Plan> plans;
  plans.reserve(sized.size());
  for (auto& [size, plan] : sized) plans.push_back(std::move(plan));
  return plans;
}

Plan smallest_plan(const Checkpoint& model, const Target& target) {
  return make_plan(model, find_preset(targets_worth_searching()[0]), target.mix, true);
}

// In a list, a name that is a GGUF type's too means that.
const Scheme* scheme_named(const std::string& name, const QuantizeOptions& options) {
  if (options.only_gguf || (options.targets.size() > 1 && find_format(name) != nullptr))
    return nullptr;
  if (find_format(name) != nullptr && find_scheme(name, {}) != nullptr && options.output.empty()) {
    fail("--to {} needs -o: a name that ends in .gguf, or a folder", name);
  }
  return find_scheme(name, options.output);
}

Target folder_target(const Scheme& scheme, const QuantizeOptions& options) {
  Target target{std::string(scheme.name()), &scheme.preset, options.mix};
  target.scheme = &scheme;
  target.bits = options.bits != 0 && scheme.bits.size() > 1 ? options.bits : scheme.bits[0];
  target.group = scheme.has_groups ? options.group_size : 0;
  with_context("--to " + target.name, [&] {
    if (!std::ranges::contains(scheme.bits, target.bits))
      fail("--bits must be one of {}", fmt::join(scheme.bits, ", "));
    constexpr std::array<Index, 6> kGroups{0, 32, 64, 128, 256, Format::kWholeRow};
    if (!std::ranges::contains(kGroups, target.group))
      fail("--group-size must be 32, 64, 128, 256, or -1 for whole rows");
    if (options.rotate || options.split_size > 0)
      fail("--rotate and --split-size are for GGUF outputs");
    for (const std::string& rule : options.mix.tensor_types) {
      if (!format_named(rule.substr(rule.rfind('=') + 1)).is_float()) {
        fail("a folder has one scheme, so --tensor-type can only leave matrices as floats");
      }
    }
    if (scheme.levels != Scheme::Levels::kTrellis) return;
    target.bits_per_weight = options.bits_per_weight > 0 ? options.bits_per_weight : target.bits;
    if (target.bits_per_weight < 1.6 || target.bits_per_weight > 8)
      fail("--bpw must be from 1.6 to 8");
  });
  return target;
}

std::vector<Target> list_targets(const QuantizeOptions& options, const Recipe& recipe) {
  const Scheme* only =
      options.targets.size() == 1 ? scheme_named(options.targets[0], options) : nullptr;
  if (only != nullptr && only->levels == Scheme::Levels::kTrellis)
    return {folder_target(*only, options)};
  if (options.size > 0) return {{size_name(options.size), nullptr, options.mix, options.size}};
  if (options.bits_per_weight > 0) {
    return {{fmt::format("{}bpw", options.bits_per_weight), nullptr, options.mix, 0,
             options.bits_per_weight}};
  }
  if (recipe.preset != nullptr) {
    Target target{std::string(recipe.preset->name), recipe.preset, options.mix};
    target.mix.recipe = recipe.types;
    target.mix.stock = true;
    return {target};
  }
  const auto known = options.only_gguf ? std::vector<std::string>() : target_names();
  std::vector<Target> targets;
  for (const std::string& name : options.targets) {
    const Scheme* scheme = scheme_named(name, options);
    const Preset* preset = scheme != nullptr ? &scheme->preset : &find_target(name, known);
    if (std::ranges::contains(targets, preset, &Target::preset)) continue;
    targets.push_back(scheme != nullptr ? folder_target(*scheme, options)
                                        : Target{std::string(preset->name), preset, options.mix});
  }
  return targets;
}

}  // namespace

std::vector<Target> find_targets(const QuantizeOptions& options, const Recipe& recipe) {
  check_mix(options.mix);
  std::vector<Target> targets = list_targets(options, recipe);
  if (targets.empty()) fail("no target is named");
  if (options.bits != 0 && !std::ranges::contains(targets, options.bits, &Target::bits)) {
    fail("--bits {} does not suit this target; it is for GPTQ and EXL3", options.bits);
  }
  if (options.group_size != 0 &&
      !std::ranges::contains(targets, options.group_size, &Target::group)) {
    fail("--group-size is for GPTQ, AWQ, W4A16, W8A16 and W4A4");
  }
  return targets;
}

std::filesystem::path output_path(const QuantizeOptions& options, const Target& target) {
  namespace fs = std::filesystem;
  const fs::path& output = options.output;
  const bool several = options.targets.size() > 1;
  if (several && (output.extension() == ".gguf" || fs::is_regular_file(output))) {
    fail("{}: with several targets, -o names a folder", output.string());
  }
  const std::string name = fmt::format("{}-{}", model_name(options.model), target.name);
  if (target.scheme != nullptr) return several || output.empty() ? output / name : output;
  return several || !output.has_filename() || fs::is_directory(output) ? output / (name + ".gguf")
                                                                       : output;
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const Preset& preset : all_presets()) names.emplace_back(preset.name);
  for (const Scheme& scheme : all_schemes()) {
    if (!std::ranges::contains(names, scheme.name())) names.emplace_back(scheme.name());
  }
  return names;
}

std::vector<std::string> targets_worth_searching() {
  return {"IQ1_S", "IQ1_M",  "IQ2_XXS", "IQ2_XS", "IQ2_S",  "IQ2_M",  "IQ3_XXS", "IQ3_XS", "IQ3_S",
          "IQ3_M", "Q3_K_M", "IQ4_XS",  "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M",  "Q6_K",   "Q8_0"};
}

std::vector<const Format*> choosable_formats(const Target& target) {
  if (target.scheme != nullptr) {
    std::vector<const Format*> rates;
    for (int bits = 1; target.scheme->levels == Scheme::Levels::kTrellis && bits <= 8; ++bits)
      rates.push_back(&trellis_format(bits));
    return rates;
  }
  const bool has_codebooks =
      target.preset == nullptr || (target.name.starts_with("IQ") && target.name != "IQ4_NL");
  if (!has_codebooks && !target.name.contains("_K")) return {};
  std::vector<const Format*> formats;
  for (const char* name : {"Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ4_NL", "Q4_0",
                           "Q4_1", "Q5_0", "Q5_1", "Q8_0"}) {
    formats.push_back(&format_named(name));
  }
  for (const Format& format : all_formats()) {
    if (has_codebooks && format.lattice != nullptr) formats.push_back(&format);
  }
  return formats;
}

Index size_limit(const Target& target, const Plan& plan) {
  if (target.size > 0) return target.size - kSpareBytes;
  Index header = size_of(plan);
  for (const TensorInfo& tensor : plan.tensors) header -= round_up(tensor.bytes(), kGgufAlignment);
  return header +
         static_cast<Index>(target.bits_per_weight * static_cast<double>(target.weights) / 8);
}

bool can_meet(const Checkpoint& model, const Target& target) {
  if (target.preset != nullptr) return true;
  const Plan plan = smallest_plan(model, target);
  return size_of(plan) <= size_limit(target, plan);
}

Plan plan_target(const Checkpoint& model, const Target& target, bool has_importance) {
  if (target.scheme != nullptr) return plan_folder(model, target);
  if (target.preset != nullptr) return make_plan(model, *target.preset, target.mix, has_importance);
  std::vector<Plan> plans = plans_by_size(model, target, has_importance);
  const Index limit = size_limit(target, plans[0]);
  const auto next = std::ranges::find_if(plans, [&](const Plan& p) { return size_of(p) > limit; });
  if (next == plans.begin()) {
    Index bytes = 0;
    for (const TensorInfo& tensor : next->tensors) bytes += tensor.bytes();
    fail("{}: cannot be made as small as {}; the least is {} bytes, or {:.2f} bits per weight{}",
         model.origin, target.name, size_of(*next) + kSpareBytes,
         8 * static_cast<double>(bytes) / static_cast<double>(target.weights) + 0.01,
         next->narrow_share > 0 ? ". Its rows do not suit the smaller types; --fold may pad them"
                                : "");
  }
  Plan plan = std::move(next[-1]);
  Index room = limit - size_of(plan);
  for (std::size_t i = 0; next != plans.end() && i < plan.tensors.size(); ++i) {
    const Index more = round_up(next->tensors[i].bytes(), kGgufAlignment) -
                       round_up(plan.tensors[i].bytes(), kGgufAlignment);
    if (more <= 0 || more > room) continue;
    plan.tensors[i].format = next->tensors[i].format;
    room -= more;
  }
  return plan;
}

}  // namespace bitmill
