#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/summaries.h"
#include "cli/terminal.h"
#include "pipeline/smallest.h"

namespace bitmill::cli {
namespace {

Document describe_file(const QuantizedFile& file, const QuantizeResult& result) {
  Document document{{"target", file.target},
                    {"output", file.path.string()},
                    {"bytes", file.bytes},
                    {"bits_per_weight", file.total.bits_per_weight()},
                    {"types", describe(file.by_type)},
                    {"roles", describe_roles(file)},
                    {"narrow_share", file.narrow_share},
                    {"method", file.method},
                    {"calibration_tokens", file.calibration_tokens},
                    {"seconds", result.seconds}};
  document["types_are_chosen"] = file.types_are_chosen;
  document["transforms"] = file.transforms;
  document["provenance"] = file.provenance;
  if (!file.recipe_path.empty()) document["recipe"] = file.recipe_path.string();
  if (file.tuning)
    document["tuning"] = {{"kl_before", file.tuning->before}, {"kl_after", file.tuning->after}};
  if (file.verdict) {
    document.update(describe(file.verdict->divergence));
    document["checked_tokens"] = file.verdict->tokens;
    document["rejected"] = !file.verdict->fault.empty();
  }
  if (const auto& forecast = result.forecast) {
    document["estimate"] = {{"seconds", forecast->seconds()},
                            {"generation_seconds", forecast->generation_seconds},
                            {"calibration_seconds", forecast->calibration_seconds},
                            {"rounding_seconds", forecast->rounding_seconds},
                            {"check_seconds", forecast->check_seconds},
                            {"peak_memory_bytes", forecast->peak_bytes}};
    document["tensors"] = describe_tensors(file.tensors);
  }
  return document;
}

}  // namespace

void quantize_command(const QuantizeOptions& options, std::optional<double> most_kl,
                      const Publishing& publishing, const JsonSink& json) {
  const Format* format =
      options.targets.size() == 1 && !most_kl ? find_format(options.targets[0]) : nullptr;
  if (format != nullptr && format->is_float() && options.output.extension() != ".gguf") {
    if (options.output.empty())
      fail("--to {} needs -o: a name that ends in .gguf, or a folder", format->name);
    if (!publishing.card.empty() || !publishing.modelfile.empty())
      fail("--card and --modelfile are not for a folder of floats");
    if (options.dry_run) fail("--dry-run is for GGUF outputs");
    if (!options.mix.tensor_types.empty()) fail("--tensor-type is for GGUF outputs");
    if (options.fold || options.rotate) fail("--fold and --rotate are for GGUF outputs");
    return convert_command(
        {options.model, options.output, options.targets[0], options.split_size, options.replace},
        json);
  }
  check_publishing(publishing, options, most_kl.has_value());
  const QuantizeResult result = most_kl ? quantize_to_kl(options, *most_kl) : quantize(options);
  if (json) {
    Document files = Document::array();
    for (const QuantizedFile& file : result.files) files.push_back(describe_file(file, result));
    send(json, files.size() == 1 ? files[0] : files);
  } else {
    print_summary(result);
  }
  for (const QuantizedFile& file : result.files) {
    if (file.verdict && !file.verdict->fault.empty()) {
      fail("{}: the result is nonsense: {}", file.path.string(), file.verdict->fault);
    }
  }
  publish(publishing, result, options.replace);
}

void convert_command(const ConvertOptions& options, const JsonSink& json) {
  const ConvertResult result = convert(options);
  if (json) {
    send(json, {{"output", result.path.string()}, {"bytes", result.bytes}});
  } else {
    fmt::print("Wrote {}, {}\n", printable(result.path.string()), format_bytes(result.bytes));
  }
}

void imatrix_command(const ImatrixOptions& options, const JsonSink& json) {
  const Imatrix imatrix = make_imatrix(options).imatrix;
  if (json) {
    send(json, {{"output", options.output.string()},
                {"tensors", imatrix.entries.size()},
                {"chunks", imatrix.chunk_count},
                {"chunk_size", imatrix.chunk_size}});
  } else {
    print_summary(imatrix, options.output);
  }
}

}  // namespace bitmill::cli
