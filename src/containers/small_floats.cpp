#include "containers/small_floats.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/half.h"
#include "containers/rearrange.h"

namespace bitmill {
namespace {

using ByteValues = std::array<float, 256>;

constexpr Index kMxBlock = 32;
constexpr std::array kE2m1{0.0F,  0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F,
                           -0.0F, -0.5F, -1.0F, -1.5F, -2.0F, -3.0F, -4.0F, -6.0F};

constexpr std::array<std::string_view, 9> kActivationScales{
    ".input_scale", ".input_scale_ub", ".output_scale", "activation_scale", ".q_scale",
    ".k_scale",     ".v_scale",        ".kv_scale",     ".prob_scale"};

// What follows a weight's own name in the names of its values and of its scales. In spite of its
// name, "_scale_inv" multiplies too.
struct ScaleNaming {
  std::string_view weight;
  std::string_view scales;
};
constexpr std::array<ScaleNaming, 4> kScaleNamings{
    {{"", "_scale_inv"}, {"", "_scale"}, {"_packed", "_scale"}, {"_blocks", "_scales"}}};

float e4m3_value(int byte) {
  const int exponent = byte >> 3 & 15;
  const auto fraction = static_cast<float>(byte & 7);
  if ((byte & 127) == 127) return NAN;
  const float size =
      exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return byte < 128 ? size : -size;
}

float e5m2_value(int byte) { return Half{static_cast<std::uint16_t>(byte << 8)}.value(); }

float e8m0_value(int byte) { return byte == 255 ? NAN : std::ldexp(1.0F, byte - 127); }

ByteValues tabulate(float (*value_of)(int)) {
  ByteValues values{};
  for (int byte = 0; byte < 256; ++byte) values[byte] = value_of(byte);
  return values;
}

// Null if the type is not a float of one byte. Scales that are plain bytes are exponents.
const ByteValues* byte_values_of(std::string_view dtype) {
  static const ByteValues e4m3 = tabulate(e4m3_value);
  static const ByteValues e5m2 = tabulate(e5m2_value);
  static const ByteValues e8m0 = tabulate(e8m0_value);
  if (dtype == "F8_E4M3") return &e4m3;
  if (dtype == "F8_E5M2") return &e5m2;
  return dtype == "F8_E8M0" || dtype == "U8" ? &e8m0 : nullptr;
}

Tensor as_floats(const SafeTensor& tensor) {
  if (tensor.format != nullptr) return tensor;
  const ByteValues* table = byte_values_of(tensor.dtype);
  if (table == nullptr) fail("{} cannot have the type {}", tensor.source->origin(), tensor.dtype);
  return computed(tensor, tensor.shape, [tensor, table](Index first, MatrixView values) {
    const auto bytes = tensor.read(first, values.rows);
    const std::byte* next = bytes.get();
    for (Index row = 0; row < values.rows; ++row) {
      for (float& value : values.row(row)) value = (*table)[std::to_integer<int>(*next++)];
    }
  });
}

// Two values a byte, the earlier in the low half. With `in_blocks`, each block is a stored row.
Tensor unpack_nibbles(const SafeTensor& tensor, bool in_blocks) {
  std::vector<Index> shape = tensor.shape;
  const Index stored_rows = in_blocks ? shape[1] : 1;
  if (in_blocks) shape.erase(shape.begin() + 1);
  shape[0] *= 2 * stored_rows;
  return computed(tensor, shape, [tensor, stored_rows](Index first, MatrixView values) {
    const auto bytes = tensor.read(first * stored_rows, values.rows * stored_rows);
    const std::byte* next = bytes.get();
    for (Index row = 0; row < values.rows; ++row) {
      for (Index col = 0; col < values.cols; col += 2, ++next) {
        values[row][col] = kE2m1[std::to_integer<int>(*next) & 15];
        values[row][col + 1] = kE2m1[std::to_integer<int>(*next) >> 4];
      }
    }
  });
}

// How the scales of each matrix of a tensor are laid over it.
struct ScaleGrid {
  Index matrix_rows;
  Index rows;
  Index cols;
  ScaleBlock block;
};

ScaleGrid lay_scales(const Tensor& values, const Tensor& scales, ScaleBlock stated) {
  const Index matrix_rows = values.shape.size() > 1 ? values.shape[1] : 1;
  const Index matrices = values.rows() / matrix_rows;
  if (scales.elements() == 1) return {values.rows(), 1, 1, {values.rows(), values.cols()}};
  // With fewer dimensions than the values, there is a scale for each row or for each matrix.
  const Index cols = scales.shape.size() < values.shape.size() ? 1 : scales.cols();
  const Index rows = scales.elements() / cols / matrices;
  if (rows * cols * matrices == scales.elements()) {
    if (stated.rows > 0 && stated.cols > 0 && ceil_div(matrix_rows, stated.rows) == rows &&
        ceil_div(values.cols(), stated.cols) == cols) {
      return {matrix_rows, rows, cols, stated};
    }
    if (matrix_rows % rows == 0 && values.cols() % cols == 0) {
      return {matrix_rows, rows, cols, {matrix_rows / rows, values.cols() / cols}};
    }
  }
  const auto as_in_file = [](const Tensor& tensor) {
    return std::vector(tensor.shape.rbegin(), tensor.shape.rend());
  };
  fail("{} has the shape {}, which does not tile weights of the shape {}", scales.source->origin(),
       as_in_file(scales), as_in_file(values));
}

Tensor apply_scales(const Tensor& values, const Tensor& scales, const ScaleGrid& grid) {
  return computed(values, values.shape, [values, scales, grid](Index first, MatrixView out) {
    const auto scale_row = [&](Index row) {
      return row / grid.matrix_rows * grid.rows + row % grid.matrix_rows / grid.block.rows;
    };
    // The stored rows of the scales need not be those of the grid.
    const Index first_stored = scale_row(first) * grid.cols / scales.cols();
    const Index end_stored =
        ceil_div((scale_row(first + out.rows - 1) + 1) * grid.cols, scales.cols());
    std::vector<float> factors((end_stored - first_stored) * scales.cols());
    scales.read_floats(first_stored, {factors.data(), end_stored - first_stored, scales.cols()});
    values.read_floats(first, out);
    for (Index row = 0; row < out.rows; ++row) {
      const float* factor =
          &factors[scale_row(first + row) * grid.cols - first_stored * scales.cols()];
      for (Index start = 0; start < out.cols; start += grid.block.cols, ++factor) {
        const Index count = std::min(grid.block.cols, out.cols - start);
        for (float& value : out.row(row).subspan(start, count)) value *= *factor;
      }
    }
  });
}

Tensor decode_scaled(const SafeTensor& weight, const SafeTensor& scales, ScaleBlock block) {
  const bool has_nibbles = weight.dtype == "U8";
  const bool in_blocks = weight.name.ends_with("_blocks") && weight.shape.size() > 2;
  const Tensor values = has_nibbles ? unpack_nibbles(weight, in_blocks) : as_floats(weight);
  const ScaleGrid grid = lay_scales(values, scales, block);
  if (has_nibbles && (grid.block.rows != 1 || grid.block.cols != kMxBlock ||
                      byte_values_of(scales.dtype) != byte_values_of("F8_E8M0"))) {
    fail("{} is packed, and not as MXFP4; use the 16-bit original", weight.source->origin());
  }
  return apply_scales(values, as_floats(scales), grid);
}

}  // namespace

std::vector<SafeTensor> decode_small_floats(std::vector<SafeTensor> stored, ScaleBlock block) {
  std::map<std::string, const SafeTensor*> by_name;
  for (const SafeTensor& tensor : stored) {
    if (tensor.source) by_name.emplace(tensor.name, &tensor);
  }
  std::set<std::string> used_scales;
  for (SafeTensor& tensor : stored) {
    if (!tensor.source || !tensor.has_byte_values() || tensor.shape.size() < 2) continue;
    for (const ScaleNaming& naming : kScaleNamings) {
      if (!tensor.name.ends_with(naming.weight)) continue;
      const std::string stem = tensor.name.substr(0, tensor.name.size() - naming.weight.size());
      const auto scales = by_name.find(stem + std::string(naming.scales));
      if (scales == by_name.end()) continue;
      used_scales.insert(scales->first);
      tensor = {decode_scaled(tensor, *scales->second, block), "F32"};
      tensor.name = stem;
      break;
    }
  }
  // Among weights that have scales, one without has lost them. Alone, it was only cast.
  for (SafeTensor& tensor : stored) {
    if (used_scales.contains(tensor.name) || !tensor.source ||
        (tensor.dtype != "F8_E4M3" && tensor.dtype != "F8_E5M2")) {
      continue;
    }
    if (!used_scales.empty())
      fail("{} is FP8, and its scales are missing", tensor.source->origin());
    tensor = {as_floats(tensor), "F32"};
  }
  std::erase_if(stored, [&](const SafeTensor& tensor) {
    const auto ends_name = [&](std::string_view ending) { return tensor.name.ends_with(ending); };
    return used_scales.contains(tensor.name) || std::ranges::any_of(kActivationScales, ends_name);
  });
  return stored;
}

}  // namespace bitmill
