#include "pipeline/scheme.h"

#include <strings.h>

#include "base/error.h"

namespace bitmill {

std::span<const Scheme> all_schemes() {
  using enum Container;
  using enum Scheme::Levels;
  using Inputs = InputRounding::Levels;
  using Scale = InputRounding::Scale;
  static const std::vector<Scheme> schemes{
      {{"W4A16", 0, ""}, kCompressedTensors, kIntegers, {4}, true},
      {{"W8A16", 0, ""}, kCompressedTensors, kIntegers, {8}, true},
      {{"W8A8", 0, ""},
       kCompressedTensors,
       kIntegers,
       {8},
       false,
       false,
       {Inputs::kIntegers, 8},
       Scheme::Need::kSmoothing},
      {{"W4A4", 0, ""},
       kCompressedTensors,
       kIntegers,
       {4},
       true,
       false,
       {Inputs::kIntegers, 4, 32},
       Scheme::Need::kRotation},
      {{"FP8", 0, ""}, kCompressedTensors, kFloat8, {8}, false, false, {Inputs::kFloats, 8}},
      {{"NVFP4", 0, ""},
       kCompressedTensors,
       kNvfp4,
       {4},
       false,
       false,
       {Inputs::kFloats, 4, 16, Scale::kFloat8}},
      {{"NVFP4A16", 0, ""}, kCompressedTensors, kNvfp4, {4}},
      {{"MXFP4", 0, ""},
       kCompressedTensors,
       kMxfp4,
       {4},
       false,
       false,
       {Inputs::kFloats, 4, 32, Scale::kPowerOfTwo}},
      {{"MXFP4A16", 0, ""}, kCompressedTensors, kMxfp4, {4}},
      {{"GPTQ", 0, ""}, kGptq, kIntegers, {4, 2, 3, 8}, true},
      {{"AWQ", 0, ""}, kAwq, kIntegers, {4}, true, true},
      {{"EXL3", 0, ""}, kExl3, kTrellis, {4, 2, 3, 5, 6, 7, 8}},
  };
  return schemes;
}

const Scheme* find_scheme(std::string_view name, const std::filesystem::path& output) {
  for (const Scheme& scheme : all_schemes()) {
    if (strcasecmp(std::string(name).c_str(), std::string(scheme.name()).c_str()) != 0) continue;
    if (output.extension() != ".gguf") return &scheme;
    if (find_format(name) == nullptr)
      fail("{}: {} is a folder, so its name cannot end in .gguf", output.string(), scheme.name());
  }
  return nullptr;
}

}  // namespace bitmill
