#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/half.h"
#include "containers/packed/readers.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"

namespace bitmill {
namespace {

using ByteValues = std::array<float, 256>;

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
  fail_with_shape(scales, fmt::format("does not tile weights of the shape {}",
                                      std::vector(values.shape.rbegin(), values.shape.rend())));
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

// Two values a byte, the earlier in the low half. A row may be stored as several.
Tensor in_fp4_blocks(const SafeTensor& nibbles, const SafeTensor& scales, float global_scale) {
  const bool is_mx = byte_values_of(scales.dtype) == byte_values_of("F8_E8M0");
  const Format& format = is_mx ? *find_format("MXFP4") : scaled_nvfp4_format();
  std::vector<Index> shape = scales.shape;
  if (!shape.empty()) shape[0] *= format.layout.group;
  if ((!is_mx && scales.dtype != "F8_E4M3") || shape.size() < 2 || !format.fits(shape[0]) ||
      2 * nibbles.elements() != scales.elements() * format.layout.group ||
      nibbles.rows() % scales.rows() != 0) {
    fail("{} is packed, and not as MXFP4 or NVFP4; use the 16-bit original",
         nibbles.source->origin());
  }
  const Index stored_rows = nibbles.rows() / scales.rows();
  return assembled(nibbles, shape, format, [=, &format](Index first, Index count, std::byte* out) {
    const auto all_pairs = nibbles.read(first * stored_rows, count * stored_rows);
    const auto all_scales = scales.read(first, count);
    const std::byte* pair = all_pairs.get();
    Block block{};
    block.scale = global_scale;
    for (Index group = 0; group < count * scales.cols(); out += format.block_bytes) {
      for (Index i = 0; i < format.block_size; i += 2, ++pair) {
        block.levels[i] = std::to_integer<std::int8_t>(*pair & std::byte{15});
        block.levels[i + 1] = std::to_integer<std::int8_t>(*pair >> 4);
      }
      for (int i = 0; i < format.layout.groups(); ++i, ++group) {
        const int byte = std::to_integer<int>(all_scales.get()[group]);
        if (is_mx ? byte == 255 : byte >= 127) {
          fail("{}: the scale is NaN or negative, so the model is damaged",
               scales.source->locate(first + group / scales.cols(), group % scales.cols()));
        }
        // The levels are doubled.
        if (is_mx) block.scale = e8m0_value(byte) / 2;
        block.group_scales[i] = static_cast<std::int8_t>(byte);
      }
      format.pack(block, out);
    }
  });
}

}  // namespace

Tensor widen_bytes(const SafeTensor& tensor) {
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

Tensor read_small_floats(StoredModule& module, std::string_view weight, std::string_view scales,
                         ScaleBlock block) {
  const SafeTensor codes = module.take_if_present(weight).value();
  const SafeTensor factors = module.take_if_present(scales).value();
  if (codes.dtype == "U8") {
    // ModelOpt's multiplies, and compressed-tensors' divides.
    return in_fp4_blocks(codes, factors,
                         module.take_number("_scale_2").value_or(1) /
                             module.take_number("_global_scale").value_or(1));
  }
  const Tensor values = widen_bytes(codes);
  Tensor scaled = apply_scales(values, widen_bytes(factors), lay_scales(values, factors, block));
  scaled.format = &widened_format(float8_format());
  return scaled;
}

}  // namespace bitmill
