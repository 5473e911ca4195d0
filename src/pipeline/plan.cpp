#include "pipeline/plan.h"

#include <algorithm>

#include "base/error.h"
#include "model/export.h"
#include "text/regex.h"

namespace bitmill {
namespace {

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
    const Format* format = find_format(text.substr(equals + 1));
    if (format == nullptr) {
      std::string names;
      for (const Format& known : all_formats()) names.append(" ").append(known.name);
      fail("unknown type; the types are{}", names);
    }
    return TypeRule{text, Regex(text.substr(0, equals)), format};
  });
}

}  // namespace

Plan make_plan(const Checkpoint& source, const Preset& preset,
               std::span<const std::string> tensor_types, bool has_importance) {
  std::vector<TypeRule> rules;
  for (const std::string& text : tensor_types) rules.push_back(parse_type_rule(text));

  Plan plan{&preset, with_file_type(source.metadata, preset.file_type), {}};
  const std::vector<const Format*> mix = stock_mix(preset, source, has_importance);
  for (std::size_t i = 0; i < mix.size(); ++i) {
    TensorInfo& tensor = plan.tensors.emplace_back(source.tensors[i]);
    if (mix[i] == nullptr) {
      tensor.format = &float_format(Storage::kF32);
      continue;
    }
    tensor.format = mix[i];
    // Backwards, so that the first match has the last word.
    for (auto rule = rules.rbegin(); rule != rules.rend(); ++rule) {
      if (!rule->pattern.search(tensor.name)) continue;
      rule->matched = true;
      tensor.format = &fitting_format(*rule->format, tensor.cols());
    }
  }
  for (const TypeRule& rule : rules) {
    if (!rule.matched) {
      fail("--tensor-type {}: matches no tensor of {} that can be quantized", rule.text,
           source.origin);
    }
  }
  return plan;
}

}  // namespace bitmill
