#include "model/hf_rope.h"

#include <algorithm>
#include <cmath>

#include "model/hf_settings.h"
#include "model/model_keys.h"
#include "model/rope.h"

namespace bitmill {
namespace {

// llama.cpp has these built in.
constexpr std::string_view kFixedInRope =
    R"({"beta_fast": [32], "beta_slow": [1], "truncate": [true], "extrapolation_factor": [1],
        "attn_factor": [1], "full_attention": [], "llama_4_scaling_beta": [0],
        "short_mscale": [], "long_mscale": []})";
constexpr std::string_view kFixedForWholeHeads =
    R"({"partial_rotary_factor": [1], "mrope_section": []})";

// GGUF stops a pair from turning by dividing its frequency by this.
constexpr float kStoppingDivisor = 1e30F;

Llama3Scaling llama3_from_json(const Json& rope) {
  const Llama3Scaling scaling{number(rope, "factor"), number(rope, "low_freq_factor"),
                              number(rope, "high_freq_factor"),
                              count(rope, "original_max_position_embeddings")};
  if (scaling.factor < 1 || scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    fail("the llama3 RoPE factors are out of order");
  }
  return scaling;
}

Json llama3_to_json(const Llama3Scaling& scaling) {
  return {{"rope_type", "llama3"},
          {"factor", scaling.factor},
          {"low_freq_factor", scaling.low_frequency_factor},
          {"high_freq_factor", scaling.high_frequency_factor},
          {"original_max_position_embeddings", scaling.original_context}};
}

// Older configs have rope_theta and rope_scaling, newer ones rope_parameters, and some both.
Json gather_rope_settings(const Json& config, const Architecture& architecture) {
  Json rope = Json::object();
  for (const char* key :
       {"rope_theta", "original_max_position_embeddings", "partial_rotary_factor"}) {
    rope[key] = setting(config, key);
  }
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    Json group = setting(config, key);
    if (architecture.has_local_rope && group.contains("full_attention"))
      group = Json(group["full_attention"]);
    if (group.is_null()) continue;
    if (!group.is_object()) fail("{} is not an object", key);
    if (group.contains("type")) group.emplace("rope_type", group["type"]);
    for (const auto& [name, value] : group.items()) {
      if (!value.is_null()) rope[name] = value;
    }
  }
  // Phi-3's first configs called it "su" or "yarn".
  if (rope.contains("long_factor")) rope["rope_type"] = "longrope";
  return rope;
}

void read_yarn(const Json& settings, Index context, Rope& rope) {
  rope.scaling = Rope::Scaling::kYarn;
  rope.original_context = count_or(settings, "original_max_position_embeddings", context);
  if (rope.original_context == 0) fail("original_max_position_embeddings cannot be 0");
  rope.factor = number(settings, "factor",
                       static_cast<double>(context) / static_cast<double>(rope.original_context));
  if (rope.factor < 1) fail("a YaRN factor below 1 is not supported");
  const auto magnitude = [&](double weight) { return 1 + 0.1 * weight * std::log(rope.factor); };
  const double above = number(settings, "mscale", 0);
  const double below = number(settings, "mscale_all_dim", 0);
  const double implied =
      above > 0 && below > 0 ? magnitude(above) / magnitude(below) : magnitude(1);
  rope.attention_factor = number(settings, "attention_factor", implied) / rope.magnitude();
}

void add_divisors(std::string_view name, const std::vector<float>& divisors, HfConfig& result) {
  result.rope_divisors.push_back(float_tensor(std::string(name), {std::ssize(divisors)}, divisors));
}

void read_long_rope(const Json& settings, Rope& rope, HfConfig& result) {
  const Index pairs = result.sizes.rotated_size() / 2;
  for (const auto& [key, name] :
       {std::pair{"long_factor", kLongDivisorsTensor}, {"short_factor", kShortDivisorsTensor}}) {
    const auto divisors = settings.at(key).get<std::vector<float>>();
    if (std::ssize(divisors) != pairs || !(std::ranges::min(divisors) > 0)) {
      fail("{} must list {} positive numbers", key, pairs);
    }
    add_divisors(name, divisors, result);
  }
  rope.original_context = count(settings, "original_max_position_embeddings");
  if (rope.original_context < 2) fail("original_max_position_embeddings must be at least 2");
  const auto original = static_cast<double>(rope.original_context);
  const double factor =
      number(settings, "factor", static_cast<double>(result.sizes.context) / original);
  rope.attention_factor =
      number(settings, "attention_factor",
             std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(original)));
}

// Only the first pairs turn, at the frequencies that they have in a whole head.
void read_proportional(const Json& settings, HfConfig& result) {
  require(settings, "factor", 1);
  std::vector<float> divisors(result.sizes.head_size / 2, kStoppingDivisor);
  const double share = std::min(number(settings, "partial_rotary_factor", 1), 1.0);
  std::fill_n(divisors.begin(), static_cast<Index>(share * static_cast<double>(divisors.size())),
              1.0F);
  add_divisors(kRopeDivisorsTensor, divisors, result);
}

void read_rotary_size(const Json& settings, HfConfig& result) {
  if (!result.architecture->may_rotate_in_part) return check_fixed(settings, kFixedForWholeHeads);
  const double share = number(settings, "partial_rotary_factor", 1);
  Index& size = result.sizes.rotary_size;
  size = static_cast<Index>(std::min(share, 2.0) * static_cast<double>(result.sizes.head_size));
  if (size < 2 || size % 2 != 0 || share > 1) fail("partial_rotary_factor cannot be {}", share);
}

double read_local_base(const Json& config) {
  const Json& local = setting(setting(config, "rope_parameters"), "sliding_attention");
  check_fixed(local, R"({"rope_type": ["default"], "partial_rotary_factor": [1]})");
  const double base =
      number(local, "rope_theta", number(config, "rope_local_base_freq", Rope().base));
  if (base <= 1) fail("the rope_theta of the sliding layers cannot be {}", base);
  return base;
}

// The divisors are all that another tool's file keeps, so the usual settings are tried on them.
Json llama3_settings(const std::vector<float>& divisors, double base, const Json& remembered) {
  Llama3Scaling scaling{.factor = tidy(std::ranges::max(divisors))};
  if (!remembered.is_null()) scaling = llama3_from_json(remembered);
  const auto close = [](float one, float other) { return std::abs(one - other) <= 1e-4F * one; };
  if (!std::ranges::equal(divisors, scaling.divisors(base, 2 * std::ssize(divisors)), close)) {
    fail("config.json has no way to express the values of {}", kRopeDivisorsTensor);
  }
  return llama3_to_json(scaling);
}

Json long_rope_settings(const Checkpoint& checkpoint, const Rope& rope) {
  return {{"rope_type", "longrope"},
          {"long_factor", checkpoint.at(kLongDivisorsTensor).to_floats()},
          {"short_factor", checkpoint.at(kShortDivisorsTensor).to_floats()},
          {"attention_factor", tidy(rope.attention_factor)}};
}

// Null if the divisors are of another kind.
Json proportional_settings(const std::vector<float>& divisors, double base) {
  const auto stopped = std::ranges::find(divisors, kStoppingDivisor);
  if (std::any_of(divisors.begin(), stopped, [](float divisor) { return divisor != 1; }) ||
      std::count(stopped, divisors.end(), kStoppingDivisor) != divisors.end() - stopped) {
    return {};
  }
  const double share =
      static_cast<double>(stopped - divisors.begin()) / static_cast<double>(divisors.size());
  return {
      {"rope_type", "proportional"}, {"partial_rotary_factor", share}, {"rope_theta", tidy(base)}};
}

Json scaling_settings(const Checkpoint& checkpoint, const Rope& rope, const Json& leftovers) {
  const Tensor* divisors = checkpoint.find(kRopeDivisorsTensor);
  const bool is_long = checkpoint.find(kLongDivisorsTensor) != nullptr;
  if (((divisors != nullptr || is_long) && rope.scaling != Rope::Scaling::kNone) ||
      (rope.attention_factor != 1 && rope.scaling != Rope::Scaling::kYarn && !is_long)) {
    fail("config.json has no way to express two kinds of RoPE scaling at once");
  }
  if (is_long) return long_rope_settings(checkpoint, rope);
  if (divisors != nullptr) {
    return llama3_settings(divisors->to_floats(), rope.base, setting(leftovers, "rope_scaling"));
  }
  if (rope.scaling == Rope::Scaling::kNone) return {};
  Json scaling = {{"rope_type", "linear"}, {"factor", tidy(rope.factor)}};
  if (rope.scaling == Rope::Scaling::kYarn) {
    scaling.update(
        {{"rope_type", "yarn"}, {"original_max_position_embeddings", rope.original_context}});
    if (rope.attention_factor != 1) scaling["attention_factor"] = tidy(rope.magnitude());
  }
  return scaling;
}

}  // namespace

void read_hf_rope(const Json& config, HfConfig& result, Json& leftovers) {
  const Architecture& architecture = *result.architecture;
  const Json settings = gather_rope_settings(config, architecture);
  const Json& type = setting(settings, "rope_type");
  Rope rope;
  rope.base = number(settings, "rope_theta", rope.base);
  if (rope.base <= 1) fail("rope_theta cannot be {}", rope.base);
  if (architecture.has_local_rope) rope.local_base = read_local_base(config);
  if (type != "proportional") read_rotary_size(settings, result);
  if (type == "linear") {
    rope.scaling = Rope::Scaling::kLinear;
    rope.factor = number(settings, "factor");
    if (rope.factor == 0) fail("the RoPE factor cannot be 0");
  } else if (type == "yarn") {
    read_yarn(settings, result.sizes.context, rope);
  } else if (type == "llama3") {
    const Llama3Scaling scaling = llama3_from_json(settings);
    add_divisors(kRopeDivisorsTensor, scaling.divisors(rope.base, result.sizes.rotated_size()),
                 result);
    leftovers["rope_scaling"] = llama3_to_json(scaling);
  } else if (type == "longrope") {
    read_long_rope(settings, rope, result);
  } else if (type == "proportional") {
    read_proportional(settings, result);
  } else if (type != "default" && (!type.is_null() || settings.contains("factor"))) {
    fail("the RoPE scaling {:.100} is not supported, only linear, yarn, llama3 and longrope",
         type.dump());
  }
  check_fixed(settings, kFixedInRope);
  rope.to_keys(architecture, result.keys);
}

void write_hf_rope(const Checkpoint& checkpoint, const ModelConfig& sizes, const Json& leftovers,
                   Json& config) {
  const Architecture& architecture = architecture_of(checkpoint);
  const Rope rope = Rope::from_keys(architecture, checkpoint.metadata, sizes.context);
  const Tensor* divisors = checkpoint.find(kRopeDivisorsTensor);
  if (divisors != nullptr && architecture.has_local_rope && rope.scaling == Rope::Scaling::kNone) {
    // Only the newer layout can say this.
    const Json global = proportional_settings(divisors->to_floats(), rope.base);
    if (global.is_null())
      fail("config.json has no way to express the values of {}", kRopeDivisorsTensor);
    config["rope_parameters"] = {
        {"full_attention", global},
        {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", tidy(rope.local_base)}}}};
    return;
  }
  config["rope_theta"] = tidy(rope.base);
  config["rope_scaling"] = scaling_settings(checkpoint, rope, leftovers);
  if (architecture.has_local_rope) config["rope_local_base_freq"] = tidy(rope.local_base);
  if (sizes.short_context > 0) config["original_max_position_embeddings"] = sizes.short_context;
  if (architecture.may_rotate_in_part) {
    config["partial_rotary_factor"] =
        static_cast<double>(sizes.rotated_size()) / static_cast<double>(sizes.head_size);
  }
}

}  // namespace bitmill
