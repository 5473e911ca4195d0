#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace bitmill {

// One of GGUF's types, such as Q4_K or BF16.
struct BlockType {
  std::string_view name;
  std::int64_t values;  // In one block.
  std::int64_t bytes;
};

std::vector<BlockType> block_types();
// In any letter case. Throws UsageError, as the functions below do for sizes that do not match.
BlockType block_type(std::string_view name);

// Rounds rows of whole blocks into `bytes`, as a GGUF holds them. `importance` is empty, or for
// each column the mean square of the input that it multiplies. Scales are searched for, except
// that without importance Q4_0 to Q8_0 and MXFP4 only refit the usual ones.
void quantize_rows(std::string_view type, std::span<const float> values, std::int64_t row_length,
                   std::span<std::byte> bytes, std::span<const float> importance = {});

void dequantize_rows(std::string_view type, std::span<const std::byte> bytes,
                     std::span<float> values);

}  // namespace bitmill
#pragma GCC visibility pop
