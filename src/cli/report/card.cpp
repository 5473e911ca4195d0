#include "cli/report/card.h"

#include <fmt/format.h>

#include "cli/report/tables.h"
#include "cli/terminal.h"
#include "model/transforms.h"

namespace bitmill::cli {
namespace {

Table quality_table(const QuantizeResult& result) {
  Table table{"Files", "", {{"Name", "Size", "Bits per weight", "KL", "Same top token"}}};
  for (const QuantizedFile& file : result.files) {
    auto& row = table.rows.emplace_back();
    row = {file.path.filename().string(), format_bytes(file.bytes),
           fmt::format("{:.2f}", file.total.bits_per_weight()), "Not measured", "Not measured"};
    if (!file.verdict) continue;
    const Divergence& found = file.verdict->divergence;
    row[3] = fmt::format("{:.4f} ± {:.4f}", found.kl.mean, found.kl.standard_error);
    row[4] = fmt::format("{:.1f}%", 100 * found.top1.mean);
    table.note = fmt::format(
        "Both are against the original, on {} tokens of bitmill's mixed text, which calibration "
        "did not see. A lower KL is better.",
        format_count(file.verdict->tokens));
  }
  return table;
}

Table recipe_table(const QuantizedFile& file) {
  Table table{"Recipe of " + file.target, "", {{"Setting", "Value"}}};
  for (const auto& [key, value] : file.provenance.items()) {
    std::vector<std::string> items;  // A value that is no list counts as a list of one.
    for (const Json& item : value)
      items.push_back(item.is_string() ? item.get<std::string>() : item.dump());
    if (key != "version") table.rows.push_back({key, fmt::format("{}", fmt::join(items, ", "))});
  }
  for (const auto& [role, types] : file.types_by_role)
    table.rows.push_back({role, fmt::format("{}", fmt::join(types, ", "))});
  if (file.transforms.empty()) return table;
  table.note = fmt::format(
      "Changed by {}, so the original's LoRA adapters, control vectors and projectors do not fit.",
      fmt::join(file.transforms, ", "));
  if (std::ranges::contains(file.transforms, kRunTimeRotation)) {
    table.note +=
        " It needs a llama.cpp that reads the prism.hadamard keys: older runtimes run it wrongly, "
        "and give no error.";
  }
  return table;
}

}  // namespace

std::string model_card(const QuantizeResult& result) {
  const Json& provenance = result.files[0].provenance;
  const std::string source = provenance.at("source");
  std::string card = "---\n";
  // The hub refuses a base that is not one of its own. A JSON string is YAML too.
  if (provenance.contains("revision")) {
    card += fmt::format("base_model: {}\nbase_model_relation: quantized\n",
                        provenance.at("source").dump());
  }
  card += fmt::format(
      "pipeline_tag: text-generation\ntags:\n- bitmill\n---\n\n# {}, quantized\n\nThe original's "
      "licence applies.\n\n",
      markdown_text(source));
  std::vector<Table> tables{quality_table(result)};
  for (const QuantizedFile& file : result.files) tables.push_back(recipe_table(file));
  return card + as_markdown(tables);
}

}  // namespace bitmill::cli
