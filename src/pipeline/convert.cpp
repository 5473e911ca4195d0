#include "pipeline/convert.h"

#include "base/error.h"
#include "base/output.h"
#include "containers/gguf.h"
#include "pipeline/nesting.h"

namespace bitmill {

namespace fs = std::filesystem;

ConvertResult convert(const ConvertOptions& options) {
  const Scheme* scheme = find_scheme(options.target, options.output);
  const Format* format = scheme != nullptr ? nullptr : find_format(options.target);
  const bool to_gguf = options.output.extension() == ".gguf";
  const bool has_own_rounding =
      scheme != nullptr && (scheme->inputs.present() || scheme->levels == Scheme::Levels::kTrellis);
  if (has_own_rounding ||
      (scheme == nullptr && (format == nullptr || (!format->is_float() && !to_gguf)))) {
    fail(
        "convert keeps the values, so its targets are BF16, F16, F32, and the formats that a "
        "quantized model's own nest in; for {}, use quantize",
        options.target);
  }
  if (!to_gguf && options.split_size > 0) fail("--split-size is for an output that ends in .gguf");
  refuse_to_replace_source(options.model, options.output);

  StagedOutput output(options.output, options.replace);
  const Checkpoint source = open_checkpoint(options.model);
  Index bytes = 0;
  if (scheme != nullptr) {
    bytes = export_packed_folder(nested_in(*scheme, source),
                                 {scheme->container, &float_format(Storage::kF16)}, output);
  } else if (format->is_float()) {
    bytes = to_gguf ? export_gguf(source, *format, output, options.split_size)
                    : export_hf_folder(source, *format, output);
  } else {
    const Checkpoint nested = nested_in(*format, source);
    bytes = export_as_it_is(
        nested, GgufWriter(output, nested.metadata, {nested.tensors.begin(), nested.tensors.end()},
                           options.split_size));
  }
  refuse_to_replace_source(options.model, output.final_path());
  return {output.commit(), bytes};
}

void refuse_to_replace_source(const ModelLocation& model, const fs::path& output) {
  // A split model goes by the name of its first part.
  std::string name = output.filename();
  if (const std::size_t mark = name.rfind("-of-"); mark != std::string::npos && mark >= 5) {
    name.replace(mark - 5, 5, "00001");
  }
  std::error_code absent;  // A hub name, a pipe and a new output are the same as nothing else.
  bool replaces = fs::equivalent(model.model, output.parent_path() / name, absent);
  for (fs::path path = fs::canonical(model.model, absent); path.has_relative_path();
       path = path.parent_path()) {
    replaces = replaces || fs::equivalent(path, output, absent);
  }
  if (replaces) fail("{}: the output would replace its own source", output.string());
}

}  // namespace bitmill
