#include <algorithm>

#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"

namespace bitmill::cli {
namespace {

Document describe_file(const QuantizedFile& file, const QuantizeResult& result) {
  Document document{{"target", file.target},
                    {"output", file.path.string()},
                    {"bytes", file.bytes},
                    {"bits_per_weight", file.total.bits_per_weight()},
                    {"types", describe(file.by_type)},
                    {"method", result.method},
                    {"calibration_tokens", result.calibration_tokens},
                    {"seconds", result.seconds}};
  if (file.verdict) {
    document.update(describe(file.verdict->divergence));
    document["checked_tokens"] = file.verdict->tokens;
    document["rejected"] = !file.verdict->fault.empty();
  }
  return document;
}

void print_file(const QuantizedFile& file, const QuantizeResult& result, bool dry_run) {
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
  fmt::print("  types      {}\n  method     {}", types, result.method);
  if (result.calibration_tokens > 0)
    fmt::print(", calibrated on {} tokens", format_count(result.calibration_tokens));
  fmt::print("\n");
  if (!file.verdict) return;
  const Divergence& divergence = file.verdict->divergence;
  fmt::print("  KL         {:.4f} ± {:.4f} from the original, on {} unseen tokens\n",
             divergence.kl.mean, divergence.kl.standard_error, format_count(file.verdict->tokens));
  fmt::print("  top token  the same as the original's {:.1f}% of the time\n",
             100 * divergence.top1.mean);
}

}  // namespace

int quantize_command(const QuantizeOptions& options, Style style) {
  const Format* format = options.targets.size() == 1 ? find_format(options.targets[0]) : nullptr;
  if (format != nullptr && format->is_float() && options.output.extension() != ".gguf") {
    if (options.output.empty())
      fail("--to {} needs -o: a name that ends in .gguf, or a folder", format->name);
    if (options.dry_run) fail("--dry-run is for GGUF outputs");
    return convert_command(
        {options.model, options.output, options.targets[0], options.split_size, options.replace},
        style);
  }
  const QuantizeResult result = quantize(options);
  if (style == Style::kJson) {
    Document files = Document::array();
    for (const QuantizedFile& file : result.files) files.push_back(describe_file(file, result));
    print_json(files.size() == 1 ? files[0] : files);
  } else {
    for (const QuantizedFile& file : result.files) print_file(file, result, options.dry_run);
  }
  for (const QuantizedFile& file : result.files) {
    if (file.verdict && !file.verdict->fault.empty()) {
      fail("{}: the result is nonsense: {}", file.path.string(), file.verdict->fault);
    }
  }
  return 0;
}

int convert_command(const ConvertOptions& options, Style style) {
  const ConvertResult result = convert(options);
  if (style == Style::kJson) {
    print_json({{"output", result.path.string()}, {"bytes", result.bytes}});
  } else {
    fmt::print("Wrote {}, {}\n", printable(result.path.string()), format_bytes(result.bytes));
  }
  return 0;
}

int imatrix_command(const ImatrixOptions& options, Style style) {
  const Imatrix imatrix = make_imatrix(options);
  if (style == Style::kJson) {
    print_json({{"output", options.output.string()},
                {"tensors", imatrix.entries.size()},
                {"chunks", imatrix.chunk_count},
                {"chunk_size", imatrix.chunk_size}});
  } else {
    fmt::print("Wrote {}: {} tensors, {} chunks of {} tokens\n", printable(options.output.string()),
               imatrix.entries.size(), imatrix.chunk_count, imatrix.chunk_size);
  }
  return 0;
}

}  // namespace bitmill::cli
