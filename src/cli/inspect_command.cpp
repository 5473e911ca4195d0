#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/summaries.h"
#include "cli/terminal.h"
#include "pipeline/inspect.h"

namespace bitmill::cli {
namespace {

// Vocabularies and the like are shown by their length.
constexpr std::size_t kLongestArrayShown = 16;
constexpr std::size_t kLongestValueShown = 70;

template <class T>
Document describe_value(const T& value) {
  return value;
}

template <class T>
Document describe_value(const std::vector<T>& values) {
  if (values.size() <= kLongestArrayShown) return values;
  return {{"length", values.size()}};
}

Document describe_metadata(const Metadata& metadata) {
  Document document = Document::object();
  // The keys are unique already, and the ordered kind of object would search for each.
  auto& entries = document.get_ref<Document::object_t&>();
  for (const auto& [key, value] : metadata.entries()) {
    entries.emplace_back(key,
                         std::visit([](const auto& held) { return describe_value(held); }, value));
  }
  return document;
}

void print_inspection(const Checkpoint& model, const Inspection& inspection, bool tensors) {
  fmt::print("{}: {} weights, {}, {:.3f} bits per weight\n\n", printable(model.origin),
             format_count(inspection.total.weights), format_bytes(inspection.total.bytes),
             inspection.total.bits_per_weight());
  const Document metadata = describe_metadata(model.metadata);
  for (const auto& [key, value] : metadata.items()) {
    std::string text = value.dump(-1, ' ', false, Document::error_handler_t::replace);
    if (value.is_number_float()) text = fmt::format("{:g}", value.get<double>());
    if (value.is_object()) text = format_count(value["length"]) + " items";
    fmt::print("{:<44} {:.{}}{}\n", printable(key), text, kLongestValueShown,
               text.size() > kLongestValueShown ? "..." : "");
  }
  print_types(inspection);
  print_roles(inspection);
  if (tensors) {
    fmt::print("\n");
    for (const Tensor& tensor : model.tensors) {
      fmt::print("{:<40}{:<9}{:>7.3f}  {}\n", printable(tensor.name), tensor.format->name,
                 tensor.format->bits_per_weight(), fmt::join(tensor.shape, " x "));
    }
  }
  if (inspection.faults.empty()) fmt::print("\nSound: {}.\n", inspection.checked);
}

Document describe_inspection(const Checkpoint& model, const Inspection& inspection) {
  return {{"model", model.origin},
          {"architecture", model.metadata.text("general.architecture").value_or("")},
          {"weights", inspection.total.weights},
          {"bytes", inspection.total.bytes},
          {"bits_per_weight", inspection.total.bits_per_weight()},
          {"faults", inspection.faults},
          {"types", describe(inspection.by_type)},
          {"roles", describe_roles(inspection)},
          {"metadata", describe_metadata(model.metadata)},
          {"tensors", describe_tensors(model.tensors)}};
}

}  // namespace

void inspect_command(const InspectOptions& options, const JsonSink& json) {
  const Checkpoint model = open_checkpoint(options.model);
  const Inspection inspection = inspect(model);
  if (json) {
    send(json, describe_inspection(model, inspection));
  } else {
    print_inspection(model, inspection, options.tensors);
  }
  if (!inspection.faults.empty()) fail("{}", fmt::join(inspection.faults, "\n"));
}

}  // namespace bitmill::cli
