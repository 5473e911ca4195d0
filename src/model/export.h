#pragma once

#include <cstdint>
#include <filesystem>

#include "base/output.h"
#include "containers/packed/pack.h"
#include "containers/tensor_writer.h"
#include "model/checkpoint.h"

namespace bitmill {

// Whether llama-quantize would give this tensor a block format. Runtimes want the others in F32.
// A few architectures, none of which can be run here, have exceptions of their own.
bool is_quantizable(const TensorInfo& tensor, std::string_view architecture = {});

// The checkpoint's keys for a new file whose `general.file_type` is `file_type`.
Metadata with_file_type(Metadata metadata, std::uint32_t file_type);

// Each of these writes the model at `output.path()` in a float format, a few rows at a time, and
// returns the bytes of weights files written. The caller commits the output. A value that is not
// finite, or is too large for the format, is an Error that says where it is.

// Any architecture. Tensors that are not quantizable become F32, unless they are opaque.
Index export_gguf(const Checkpoint& checkpoint, const Format& format, StagedOutput& output,
                  Index split_size = 0);

// A complete Hugging Face folder, for the architectures that can be run.
Index export_hf_folder(const Checkpoint& checkpoint, const Format& format, StagedOutput& output);

// These two keep every tensor's format. Those of a folder's matrices must suit the container.
Index export_as_it_is(const Checkpoint& checkpoint, const TensorWriter& writer);
Index export_packed_folder(const Checkpoint& checkpoint, const PackingStyle& style,
                           StagedOutput& output);

// The type that a quantized folder of this model has its floats in.
const Format& folder_float_format(const Checkpoint& checkpoint);

// With F32 in place of each tensor that no GGUF could hold, and no rounding of inputs.
Checkpoint widened(Checkpoint checkpoint);

}  // namespace bitmill
