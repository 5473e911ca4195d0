#include "pipeline/folder_plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "formats/folder_formats.h"
#include "formats/trellis.h"
#include "model/export.h"
#include "model/model_keys.h"
#include "model/rotation_keys.h"
#include "pipeline/row_batches.h"

namespace bitmill {
namespace {

constexpr Index kUsualGroup = 128;
constexpr int kTrellisHeadBits = 6;

// vLLM joins the matrices that read one input, and then needs one scheme and one global scale.
std::string fused_name(const std::string& tensor_name) {
  static const std::map<std::string, std::string, std::less<>> first_of{
      {"attn_k", "attn_q"},
      {"attn_v", "attn_q"},
      {"attn_gate", "attn_qkv"},
      {"ffn_up", "ffn_gate"},
      {"ffn_up_exps", "ffn_gate_exps"},
      {"ffn_up_shexp", "ffn_gate_shexp"}};
  const auto [layer, role] = role_of(tensor_name);
  return fmt::format("{}.{}", layer, first_of.contains(role) ? first_of.at(role) : role);
}

bool writes_to_stream(const TensorInfo& tensor) {
  const std::string role = role_of(tensor.name).role;
  return role == "attn_output" || role == "ssm_out" || role.starts_with("ffn_down");
}

// The largest of the usual sizes that divides every matrix's inputs, or as many as any does.
Index group_for(const Checkpoint& model, std::span<const std::size_t> matrices) {
  Index group = kUsualGroup;
  for (const std::size_t i : matrices) {
    const Index cols = model.tensors[i].cols();
    // The heads of a recurrent layer change places, and must take whole groups with them.
    const bool moves = role_of(model.tensors[i].name).role == "ssm_out";
    if (cols % kCodeBlock == 0)
      group = std::gcd(group, moves ? read_config(model).delta_head_size : cols);
  }
  return std::max(group, kCodeBlock);
}

const Format& format_for(const Target& target, Index group) {
  const Scheme& scheme = *target.scheme;
  switch (scheme.levels) {
    case Scheme::Levels::kFloat8:
      return float8_format();
    case Scheme::Levels::kNvfp4:
      return nvfp4_format(0);
    case Scheme::Levels::kMxfp4:
      return format_named("MXFP4");
    case Scheme::Levels::kTrellis:
      return trellis_format(static_cast<int>(target.bits_per_weight));
    case Scheme::Levels::kIntegers:
      break;
  }
  // At the fewest bits a zero point is worth its size, and vLLM takes neither kind.
  return integer_format(target.bits, scheme.has_groups ? group : Format::kWholeRow,
                        scheme.has_zero_points || target.bits < 4);
}

// Gives a further bit to the matrices that usually matter most, as far as the mean allows.
void spread_trellis_bits(Plan& plan, double bits_per_weight) {
  const auto bit_of = [&](std::size_t i) {
    return static_cast<double>(
        TrellisShape(plan.tensors[i].rows(), plan.tensors[i].cols(), 1).col_factors_at());
  };
  double room = 0;
  for (const std::size_t i : plan.open)
    room += bit_of(i) * (bits_per_weight - std::floor(bits_per_weight));
  std::vector<std::size_t> order = plan.open;
  std::ranges::stable_sort(order, {}, [&](std::size_t i) {
    constexpr std::array kRoles{"attn_v",   "attn_k", "attn_qkv", "attn_output",
                                "ffn_down", "ffn_up", "attn_q"};
    return std::ranges::find(kRoles, role_of(plan.tensors[i].name).role) - kRoles.begin();
  });
  for (const std::size_t i : order) {
    if (bit_of(i) > room) continue;
    room -= bit_of(i);
    plan.tensors[i].format = &trellis_format(plan.tensors[i].format->trellis_bits + 1);
  }
}

// Marlin's tiles, either way round.
bool suits_marlin(Index rows, Index cols) {
  return (rows % 64 == 0 && cols % 128 == 0) || (rows % 128 == 0 && cols % 64 == 0);
}

// The rows of each fused matrix, and one of its parts.
std::map<std::string, std::pair<Index, const TensorInfo*>> fused_matrices(const Plan& plan) {
  std::map<std::string, std::pair<Index, const TensorInfo*>> fused;
  for (const std::size_t i : plan.open) {
    auto& [rows, part] = fused[fused_name(plan.tensors[i].name)];
    rows += plan.tensors[i].shape[1];
    part = &plan.tensors[i];
  }
  return fused;
}

void review_parallel_sizes(const Checkpoint& model, const Plan& plan) {
  const auto fused = fused_matrices(plan);
  const ModelConfig config = read_config(model);
  std::vector<Index> usable{1};
  constexpr std::array<Index, 3> kSizes{2, 4, 8};
  std::ranges::copy_if(kSizes, std::back_inserter(usable), [&](Index size) {
    return config.heads % size == 0 && std::ranges::all_of(fused, [&](const auto& entry) {
             const auto& [rows, part] = entry.second;
             if (!writes_to_stream(*part)) return rows % size == 0;
             return part->cols() %
                        (size * std::max<Index>(part->format->reach, part->format->layout.group)) ==
                    0;
           });
  });
  if (usable.size() <= kSizes.size()) {
    notice(fmt::format("Its heads and groups allow tensor parallelism of these sizes only: {}.",
                       fmt::join(usable, ", ")));
  }
}

// Room is left for fitting to move the weights, and for other text to have larger inputs.
constexpr float kGlobalRange = kLargestE4m3 * kLargestE2m1 / 2;

}  // namespace

std::vector<std::size_t> folder_matrices(const Checkpoint& model) {
  if (!can_run(model) || rotates_at_run_time(model)) {
    fail("{}: this kind of model cannot be written as a Hugging Face folder", model.origin);
  }
  for (const TensorRule& rule : tensor_rules(architecture_of(model), read_config(model))) {
    if (rule.arrangement == Arrangement::kFusedExperts) {
      fail(
          "{}: its experts are stored as one tensor, which quantized folders have no layout for; "
          "use a GGUF target",
          model.origin);
    }
  }
  std::vector<std::size_t> matrices;
  for (std::size_t i = 0; i < model.tensors.size(); ++i) {
    const auto [layer, role] = role_of(model.tensors[i].name);
    // A recurrent layer's gates are tiny, and no runtime expects them quantized.
    if (layer >= 0 && is_quantizable(model.tensors[i]) && role != "ssm_alpha" && role != "ssm_beta")
      matrices.push_back(i);
  }
  return matrices;
}

Plan plan_folder(const Checkpoint& model, const Target& target) {
  const Scheme& scheme = *target.scheme;
  const std::vector<std::size_t> matrices = folder_matrices(model);
  const Format& format =
      format_for(target, target.group != 0 ? target.group : group_for(model, matrices));
  if (format.is_trellis() && !runs_without_experts(model))
    fail("{}: experts cannot be written as EXL3", model.origin);
  // The rules only say which matrices stay floats.
  Plan plan =
      make_plan(model, find_preset("Q8_0"), {.tensor_types = target.mix.tensor_types}, false);
  std::set<std::string> left_out;
  for (const std::size_t i : matrices) {
    const Tensor& tensor = model.tensors[i];
    const bool packs_outputs =
        scheme.container == Container::kGptq || scheme.container == Container::kAwq;
    const bool fits =
        format.fits(tensor.cols()) && (!packs_outputs || tensor.shape[1] % kCodeBlock == 0);
    if (!fits || (plan.tensors[i].format->is_float() && tensor.cols() % kCodeBlock == 0))
      left_out.insert(fused_name(tensor.name));
  }
  plan = {&scheme.preset,
          model.metadata,
          {model.tensors.begin(), model.tensors.end()},
          0,
          plan.unmatched_rules};
  for (TensorInfo& tensor : plan.tensors) tensor.format = &folder_float_format(model);
  for (const std::size_t i : matrices) {
    if (left_out.contains(fused_name(plan.tensors[i].name))) continue;
    plan.tensors[i].format = &format;
    plan.tensors[i].inputs = scheme.inputs;
    plan.open.push_back(i);
  }
  if (plan.open.empty())
    fail("{}: none of its matrices can be {}, whose groups must divide their inputs", model.origin,
         format.name);
  if (!format.is_trellis()) return plan;
  spread_trellis_bits(plan, target.bits_per_weight);
  for (TensorInfo& tensor : plan.tensors) {
    if (tensor.name == kHeadTensor)
      tensor.format = &trellis_format(std::max(kTrellisHeadBits, format.trellis_bits));
  }
  return plan;
}

void review_runtimes(const Checkpoint& model, const Target& target, const Plan& plan) {
  const Scheme& scheme = *target.scheme;
  const Format& format = *plan.tensors[plan.open[0]].format;
  if (const std::size_t count = folder_matrices(model).size() - plan.open.size(); count > 0) {
    notice(
        fmt::format("{} matrices stay floats: by --tensor-type, because {} does not divide them, "
                    "or because runtimes join them with one that does so.",
                    count, format.name));
  }
  if (scheme.container == Container::kExl3) return;
  const char* library = scheme.container == Container::kCompressedTensors
                            ? "transformers"
                            : "transformers and GPTQModel";
  if (scheme.has_groups && target.group == 0 && format.reach != kUsualGroup) {
    notice(fmt::format("Groups have {} weights, because {} does not divide this model's widths.",
                       format.reach, kUsualGroup));
  }
  if (architecture_of(model).name == "gpt2" && scheme.container != Container::kGptq) {
    return notice(
        "GPT-2 keeps its matrices transposed, so transformers cannot load it in this form. GPTQ "
        "suits it.");
  }
  if (scheme.need == Scheme::Need::kRotation ||
      (scheme.has_groups && (target.bits < 4 || format.reach > kUsualGroup))) {
    return notice(fmt::format("vLLM and SGLang have no kernel for {} as {}; {} will load it.",
                              format.name, scheme.name(), library));
  }
  for (const auto& [name, matrix] : fused_matrices(plan)) {
    const auto& [rows, part] = matrix;
    if (!scheme.has_groups || suits_marlin(rows, part->cols())) continue;
    notice(
        fmt::format("{} has {} inputs and, joined, {} outputs, which Marlin's and Machete's tiles "
                    "do not divide. vLLM will pad it or use a slower kernel; {} will load it.",
                    part->name, part->cols(), rows, library));
    break;
  }
  review_parallel_sizes(model, plan);
}

void settle_global_scales(const Checkpoint& model, std::span<const Text> texts, Plan& plan) {
  if (plan.open.empty() || !plan.tensors[plan.open[0]].format->layout.has_float_scale) return;
  std::map<std::string, float> weight_peaks;
  for (const std::size_t i : plan.open) {
    float& peak = weight_peaks[fused_name(plan.tensors[i].name)];
    peak = std::max(peak, std::ranges::max(column_peaks(model.tensors[i])));
  }
  std::map<std::string, float> input_peaks;
  if (plan.tensors[plan.open[0]].inputs.needs_factor()) {
    const auto note = [&](std::span<const std::string> names, const InputStatistics& statistics) {
      for (const std::string& name : names)
        input_peaks[name] = std::ranges::max(statistics.peaks());
    };
    // Only the squares of experts' inputs are recorded. The scale's range forgives a rough guess.
    const auto guess = [&](const std::string& name, const ImatrixEntry& entry) {
      input_peaks[name] = 32 * std::sqrt(std::ranges::max(entry.importance()));
    };
    calibrate(model, texts, InputStatistics::Detail::kPeaks, "Measuring activations", note, guess);
  }
  for (const std::size_t i : plan.open) {
    TensorInfo& tensor = plan.tensors[i];
    tensor.format = &nvfp4_format(
        std::clamp(std::ilogb(kGlobalRange / weight_peaks.at(fused_name(tensor.name))), 0, 24));
    if (input_peaks[tensor.name] > 0)
      tensor.inputs.factor = kGlobalRange / input_peaks[tensor.name];
  }
}

}  // namespace bitmill
