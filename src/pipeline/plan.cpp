#include "pipeline/plan.h"

#include <strings.h>

#include "base/error.h"
#include "model/export.h"
#include "text/regex.h"
#include "text/suggestion.h"

namespace bitmill {
namespace {

const Preset& copy_preset() {
  static const Preset preset = [] {
    Preset copy{};
    copy.name = "COPY";
    return copy;
  }();
  return preset;
}

struct TypeRule {
  std::string text;
  Regex pattern;
  const Format* format;
  bool matched = false;
};

TypeRule parse_type_rule(const std::string& text) {
  return with_context("--tensor-type " + text, [&] {
    const std::size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0) fail("expected PATTERN=TYPE");
    return TypeRule{text, Regex(text.substr(0, equals)), &format_named(text.substr(equals + 1))};
  });
}

// What the user's options make of the types in a preset's mix.
class Departures {
 public:
  Departures(const MixOptions& mix, const Checkpoint& source, const Format& base)
      : mix_(mix), base_(base), tied_(source.find("output.weight") == nullptr) {
    for (const std::string& text : mix.tensor_types) rules_.push_back(parse_type_rule(text));
  }

  // Null where the preset's type stands.
  const Format* format_of(const TensorInfo& tensor) {
    const Format* by_rule = apply_rules(tensor.name);
    const bool is_output = tensor.name == "output.weight";
    const bool is_embedding = tensor.name == "token_embd.weight";
    // A second table of embeddings follows the first, unless a rule names it.
    const bool follows_embedding = tensor.name == "per_layer_token_embd.weight" && !by_rule;
    if (is_output && mix_.leave_output) return tensor.format;
    if ((is_embedding || follows_embedding) && mix_.embedding_type) return mix_.embedding_type;
    if (is_output && mix_.output_type) return mix_.output_type;
    if (by_rule) return by_rule;
    if (mix_.pure) return &base_;
    if (is_embedding && tied_ && mix_.output_type) return mix_.output_type;
    const auto listed = mix_.recipe.find(tensor.name);
    return listed == mix_.recipe.end() ? nullptr : listed->second;
  }

  std::vector<std::string> unmatched_rules() const {
    std::vector<std::string> texts;
    for (const TypeRule& rule : rules_) {
      if (!rule.matched) texts.push_back(rule.text);
    }
    return texts;
  }

 private:
  const Format* apply_rules(const std::string& name) {
    const Format* first = nullptr;
    for (TypeRule& rule : rules_) {
      if (!rule.pattern.search(name)) continue;
      rule.matched = true;
      if (first == nullptr) first = rule.format;
    }
    return first;
  }

  const MixOptions& mix_;
  const Format& base_;
  bool tied_;
  std::vector<TypeRule> rules_;
};

}  // namespace

const Preset& find_target(std::string_view name, std::vector<std::string> known) {
  return strcasecmp(std::string(name).c_str(), "COPY") == 0 ? copy_preset()
                                                            : find_preset(name, std::move(known));
}

const Format& format_named(std::string_view name) {
  if (const Format* format = find_format(name)) return *format;
  std::vector<std::string> names;
  for (const Format& known : all_formats()) names.emplace_back(known.name);
  fail_as_unknown("type", name, names);
}

void check_mix(const MixOptions& mix) {
  for (const std::string& text : mix.tensor_types) parse_type_rule(text);
}

Plan make_plan(const Checkpoint& source, const Preset& preset, const MixOptions& mix,
               bool has_importance) {
  Plan plan{&preset, source.metadata, {source.tensors.begin(), source.tensors.end()}};
  // Runtimes want most of the tensors that are never quantized in F32. The maker of a GGUF has seen
  // to that, and knew the exceptions.
  for (TensorInfo& tensor : plan.tensors) {
    if (!source.folder.empty() && !is_quantizable(tensor)) {
      tensor.format = &float_format(Storage::kF32);
    }
  }
  if (&preset == &copy_preset()) {
    plan.unmatched_rules = mix.tensor_types;
    return plan;
  }

  plan.metadata = with_file_type(std::move(plan.metadata), preset.file_type);
  const Format& base = format_named(preset.base_type);
  const std::vector<const Format*> stock = stock_mix(preset, source, has_importance);
  Departures departures(mix, source, base);
  Index weights = 0;
  Index narrow = 0;
  for (std::size_t i = 0; i < stock.size(); ++i) {
    TensorInfo& tensor = plan.tensors[i];
    weights += tensor.elements();
    if (stock[i] == nullptr) continue;
    const Format* departure = departures.format_of(tensor);
    // Weights that were trained onto Q4_0's grid gain nothing by a finer type.
    if (departure == nullptr && tensor.format == &base && preset.name == "Q4_0") continue;
    tensor.format = &fitting_format(departure != nullptr ? *departure : *stock[i], tensor.cols());
    if (departure == nullptr && !tensor.format->is_float()) plan.open.push_back(i);
    if (!base.fits(tensor.cols())) narrow += tensor.elements();
  }
  if (narrow > 0) plan.narrow_share = static_cast<double>(narrow) / static_cast<double>(weights);
  plan.unmatched_rules = departures.unmatched_rules();
  return plan;
}

}  // namespace bitmill
