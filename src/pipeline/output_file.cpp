#include "pipeline/output_file.h"

#include <algorithm>

#include "containers/gguf.h"
#include "model/export.h"
#include "pipeline/convert.h"
#include "pipeline/prune.h"

namespace bitmill {
namespace {

// How many of each source part's tensors outlast the pruning.
std::vector<Index> parts_to_keep(const Checkpoint& source, const QuantizeOptions& options) {
  if (!source.folder.empty()) return {std::ssize(source.tensors)};
  const GgufFile file = read_gguf(options.model.model);
  std::vector<Index> sizes;
  auto first = file.tensors.begin();
  for (const Index size : file.part_sizes) {
    sizes.push_back(std::count_if(first, first + size, [&](const Tensor& tensor) {
      return name_after_pruning(tensor.name, options.pruned_layers).has_value();
    }));
    first += size;
  }
  return sizes;
}

}  // namespace

void refuse_to_replace_inputs(const QuantizeOptions& options, const std::filesystem::path& path) {
  refuse_to_replace_source(options.model, path);
  refuse_to_replace_source({options.imatrix}, path);
}

Output::Output(const std::filesystem::path& path, const QuantizeOptions& options)
    : options_(options),
      staged_(path, options.replace, StagedOutput::Leftovers::kKeep),
      first_path_(staged_.path()) {}

std::unique_ptr<TensorWriter> Output::make_gguf() {
  const Plan& plan = job_->plan;
  auto writer =
      options_.keep_split
          ? std::make_unique<GgufWriter>(staged_, plan.metadata, plan.tensors, part_sizes_)
          : std::make_unique<GgufWriter>(staged_, plan.metadata, plan.tensors, options_.split_size);
  refuse_to_replace_inputs(options_, staged_.final_path());
  first_path_ = writer->path();
  return writer;
}

const TensorWriter& Output::lay_out(const Checkpoint& source, const Job& job, bool will_change,
                                    const std::filesystem::path& scratch) {
  job_ = &job;
  if (options_.keep_split) part_sizes_ = parts_to_keep(source, options_);
  // Even where it is written last, so that a part's name is refused before the work.
  if (job.target.scheme == nullptr) writer_ = make_gguf();
  writes_result_ = writer_ && !will_change;
  if (!writes_result_) writer_ = std::make_unique<ScratchWriter>(scratch, job.plan.tensors);
  return *writer_;
}

Index Output::finish(const Checkpoint& written) {
  if (writes_result_) return writer_->bytes();
  const Scheme* scheme = job_->target.scheme;
  if (scheme == nullptr) return export_as_it_is(written, *make_gguf());
  const bool is_compressed = scheme->container == Container::kCompressedTensors;
  const Format& scales = is_compressed ? folder_float_format(written) : float_format(Storage::kF16);
  return export_packed_folder(written, {scheme->container, &scales}, staged_);
}

}  // namespace bitmill
