#pragma once

#include <memory>

#include "containers/tensor_writer.h"
#include "pipeline/approach.h"

namespace bitmill {

// One target's result, from the claim on its name to the commit.
class Output {
 public:
  // What an earlier run left there stays, unless the run says otherwise.
  Output(const std::filesystem::path& path, const QuantizeOptions& options);

  StagedOutput& staged() { return staged_; }

  // Makes the file that rounding writes to. If the tensors are to change afterwards, or to be
  // packed, that is `scratch` and not the result.
  const TensorWriter& lay_out(const Checkpoint& source, const Job& job, bool will_change,
                              const std::filesystem::path& scratch);
  const TensorWriter& writer() const { return *writer_; }

  // Completes the result from the tensors as they are to be, and returns the bytes of its weights.
  Index finish(const Checkpoint& written);
  // The result, as any reader would find it.
  Checkpoint reopen() const { return open_checkpoint({first_path_.string()}); }

 private:
  std::unique_ptr<TensorWriter> make_gguf();

  const QuantizeOptions& options_;
  StagedOutput staged_;
  const Job* job_ = nullptr;
  std::vector<Index> part_sizes_;  // With `keep_split`.
  std::unique_ptr<TensorWriter> writer_;
  bool writes_result_ = false;
  std::filesystem::path first_path_;
};

// Fails if `path` is the model or the imatrix.
void refuse_to_replace_inputs(const QuantizeOptions& options, const std::filesystem::path& path);

}  // namespace bitmill
