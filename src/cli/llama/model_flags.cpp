#include "cli/llama/model_flags.h"

#include "base/mapped_file.h"
#include "cli/lists.h"
#include "text/text_file.h"

namespace bitmill::cli::llama {
namespace {

// About devices, batches, memory, logging and sampling.
void ignore_what_cannot_matter(Flags& flags) {
  flags.ignore_with_value(
      "-ngl --gpu-layers --n-gpu-layers -b --batch-size -ub --ubatch-size -np --parallel "
      "-tb --threads-batch -dev --device -sm --split-mode -ts --tensor-split -mg --main-gpu "
      "-ot --override-tensor -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn --moe-cache-mib "
      "--moe-cache-cpu-share -fitt --fit-target -fitc --fit-ctx -lm --load-mode -lzm --lazy-mode "
      "--numa -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch "
      "-Crb --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch "
      "-lv --verbosity --log-verbosity -n --predict --n-predict --keep -s --seed "
      "--temp --top-k --top-p --min-p");
  flags.ignore_with_optional_value("-fa --flash-attn -fit --fit --log-colors");
  flags.ignore_switches(
      "--mmap --no-mmap --mlock -kvo --kv-offload -nkvo --no-kv-offload -kvu --kv-unified "
      "-no-kvu --no-kv-unified --repack -nr --no-repack --no-host --op-offload --no-op-offload "
      "-cmoe --cpu-moe --swa-full --warmup --no-warmup --perf --no-perf --check-tensors "
      "--context-shift --no-context-shift --no-escape -v --verbose --log-verbose --log-disable "
      "--log-prefix --no-log-prefix --log-timestamps --no-log-timestamps");
  flags.accept_only("-ctk --cache-type-k -ctv --cache-type-v", "f16");
}

}  // namespace

void add_model_flags(Flags& flags, ModelLocation& model, std::optional<NamedText>& text,
                     Chunking& chunking) {
  using Value = const std::string&;
  flags.add("-m --model", "MODEL", "A GGUF file, a Hugging Face folder or a name on the hub",
            [&](Value name) { model.model = name; });
  // Byte for byte, whatever the line endings and the encoding, so that the tokens are llama.cpp's.
  flags.add("-f --file", "FILE", "The text",
            [&](Value path) { text = text_of_file(path, read_file(path, kLargestTextFile)); });
  flags.add("-bf --binary-file", "FILE", "The same, keeping a newline at its end",
            [&](Value path) { text = NamedText{path, read_file(path, kLargestTextFile)}; });
  flags.add("-p --prompt", "TEXT", "The text itself",
            [&](Value prompt) { text = NamedText{"--prompt", prompt}; });
  flags.add("-c --ctx-size", "N", "The length of a chunk (512)",
            [&](Value count) { chunking.context = parse_integer(count, 4); });
  flags.add("--chunks", "N", "The most chunks to use; -1 for all", [&](Value count) {
    const Index most = parse_integer(count, -1);
    if (most == 0) fail("no chunk would be left");
    chunking.most = std::max<Index>(most, 0);
  });
  flags.add("--override-kv", "KEY=TYPE:VALUE,...", "Set metadata keys", [&](Value list) {
    for (std::string& item : split_list(list)) model.overrides.push_back(std::move(item));
  });
  flags.add("-t --threads", "N", "Threads to use (one for each processor)", set_threads);
  ignore_what_cannot_matter(flags);
}

bool parse_only_flags(const Flags& flags, Arguments arguments) {
  const auto others = flags.parse(arguments);
  if (others && !others->empty()) fail("'{}' belongs to no flag; see --help", others->front());
  return others.has_value();
}

}  // namespace bitmill::cli::llama
