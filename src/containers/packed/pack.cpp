#include "containers/packed/pack.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "containers/packed/integer_layout.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"
#include "formats/trellis.h"

namespace bitmill {
namespace {

using WriteFields = BitFields<std::byte>;

// Groups are numbered in the order in which the true columns meet them.
struct Grouping {
  Index size;
  std::vector<std::int32_t> of_column;
  std::vector<Index> first_stored_columns;

  explicit Grouping(const Tensor& matrix)
      : size(has_code_blocks(*matrix.format) ? matrix.format->reach_in(matrix.cols())
                                             : matrix.format->layout.group),
        of_column(matrix.cols()) {
    std::vector<Index> stored(matrix.cols());
    for (Index i = 0; i < matrix.cols(); ++i)
      stored[matrix.column_order ? (*matrix.column_order)[i] : i] = i;
    std::vector<std::int32_t> numbers(matrix.cols() / size, -1);
    for (Index col = 0; col < matrix.cols(); ++col) {
      std::int32_t& number = numbers[stored[col] / size];
      if (number < 0) {
        number = static_cast<std::int32_t>(first_stored_columns.size());
        first_stored_columns.push_back(stored[col] / size * size);
      }
      of_column[col] = number;
    }
  }
};

int code_bits(const Format& format) { return format.layout.levels.bits(); }

// What is added to a level to make it a code.
int lift_of(const Format& format) {
  return has_code_blocks(format) ? 1 << (code_bits(format) - 1) : 0;
}

// A byte for each level, in the true order of the columns.
Tensor levels_of(const Tensor& matrix, std::string_view dtype, int lift) {
  return assembled(
      matrix, matrix.shape, *raw_format(dtype), [=](Index first, Index count, std::byte* out) {
        const Format& format = *matrix.format;
        const auto stored = matrix.read(first, count);
        const std::byte* next = stored.get();
        const Index* order = matrix.column_order ? matrix.column_order->data() : nullptr;
        const Index size = format.block_size;
        const Index cols = matrix.cols();
        Block block;
        for (Index row = 0; row < count; ++row, out += cols) {
          for (Index col = 0; col < cols; col += size, next += format.block_bytes) {
            format.unpack(next, block);
            for (Index i = 0; i < size; ++i) {
              out[order != nullptr ? order[col + i] : col + i] =
                  static_cast<std::byte>(block.levels[i] + lift);
            }
          }
        }
      });
}

// A value for each group, from its block and its place in that.
template <class ValueOf>
Tensor of_each_group(const Tensor& matrix, const Format& type, ValueOf value_of) {
  const std::vector<Index> starts = Grouping(matrix).first_stored_columns;
  return assembled(
      matrix, {std::ssize(starts), matrix.rows()}, type,
      [=](Index first, Index count, std::byte* out) {
        const Format& format = *matrix.format;
        const auto stored = matrix.read(first, count);
        Block block;
        for (Index row = 0; row < count; ++row) {
          for (const Index col : starts) {
            format.unpack(stored.get() + row * matrix.row_bytes() + format.bytes_for(col), block);
            const auto value = value_of(block, col % format.block_size / format.layout.group);
            write_as(out, value);
            out += sizeof(value);
          }
        }
      });
}

Tensor scales_of(const Tensor& matrix, const Format& type) {
  // Loaders divide by a scale, so none may be zero.
  const Tensor floats = of_each_group(
      matrix, float_format(Storage::kF32),
      [](const Block& block, Index) { return block.scale != 0 ? block.scale : 0x1p-24F; });
  return in_floats(floats, type);
}

Tensor zero_points_of(const Tensor& matrix, int lift) {
  return of_each_group(matrix, *raw_format("U8"), [lift](const Block& block, Index) {
    return static_cast<std::uint8_t>(block.group_offsets[0] + lift);
  });
}

// Each row's codes, as a stream of fields.
Tensor packed_across(const Tensor& matrix, std::string_view dtype) {
  const int bits = code_bits(*matrix.format);
  const Format& type = *raw_format(dtype);
  const Index row_bytes = matrix.cols() * bits / 8;
  const bool is_ready = has_code_blocks(*matrix.format) && !matrix.column_order;
  const Tensor source = is_ready ? matrix : levels_of(matrix, "U8", lift_of(*matrix.format));
  return assembled(matrix, {row_bytes / type.block_bytes, matrix.rows()}, type,
                   [=](Index first, Index count, std::byte* out) {
                     const auto stored = source.read(first, count);
                     const Index size = source.format->bytes_for(kCodeBlock);
                     for (Index block = 0; block < count * source.cols() / kCodeBlock;
                          ++block, out += code_bytes(bits)) {
                       const std::byte* codes = stored.get() + block * size;
                       if (is_ready) std::memcpy(out, codes, code_bytes(bits));
                       for (Index i = 0; !is_ready && i < kCodeBlock; ++i)
                         WriteFields{out, 4, bits}.set(i, std::to_integer<unsigned>(codes[i]));
                     }
                   });
}

// Each column's bytes, as a stream of fields.
Tensor packed_down(const Tensor& codes, int bits, bool in_awq_order) {
  const Index cols = codes.cols();
  const std::vector<Index> shape{cols, ceil_div(codes.rows() * bits, kWordBits)};
  return assembled(codes, shape, *raw_format("I32"), [=](Index first, Index count, std::byte* out) {
    // A run of kCodeBlock rows fills whole words.
    const Index start = first / bits * kCodeBlock;
    const Index rows = std::min(ceil_div(first + count, bits) * kCodeBlock, codes.rows()) - start;
    const auto stored = codes.read(start, rows);
    std::vector<std::byte> words(ceil_div(rows, kCodeBlock) * bits * 4 * cols);
    for (Index row = 0; row < rows; ++row) {
      const Index place = in_awq_order ? awq_place(row) : row;
      for (Index col = 0; col < cols; ++col) {
        WriteFields{&words[4 * col], 4 * cols, bits}.set(
            place, std::to_integer<unsigned>(stored.get()[row * cols + col]));
      }
    }
    std::memcpy(out, &words[first % bits * 4 * cols], count * 4 * cols);
  });
}

template <class T>
Tensor constant(const Format& type, std::vector<Index> shape, const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return memory_tensor({"", std::move(shape), &type}, {bytes.begin(), bytes.end()});
}

Tensor one_float(float value) { return float_tensor("", {1}, std::array{value}); }

Tensor group_numbers(const Tensor& matrix) {
  return constant(*raw_format("I32"), {matrix.cols()}, Grouping(matrix).of_column);
}

// By the endings of their names.
using Parts = std::map<std::string, Tensor>;

Parts gptq_parts(const Tensor& matrix, const PackingStyle& style) {
  const int bits = code_bits(*matrix.format);
  const int lift = lift_of(*matrix.format) - (suits_first_gptq(*matrix.format) ? 1 : 0);
  return {{"qweight", transposed_words(packed_across(matrix, "I32"))},
          {"qzeros", transposed_words(packed_down(zero_points_of(matrix, lift), bits, false))},
          {"scales", transposed(scales_of(matrix, *style.scale_format))},
          {"g_idx", group_numbers(matrix)}};
}

Parts awq_parts(const Tensor& matrix, const PackingStyle& style) {
  const int lift = lift_of(*matrix.format);
  return {{"qweight", transposed_words(packed_down(levels_of(matrix, "U8", lift), 4, true))},
          {"qzeros", transposed_words(packed_down(zero_points_of(matrix, lift), 4, true))},
          {"scales", transposed(scales_of(matrix, *style.scale_format))}};
}

Parts fp4_parts(const Tensor& matrix) {
  Parts parts{{"weight_packed", packed_across(matrix, "U8")}};
  // The levels are doubled.
  const float doubled = 2 * matrix.format->layout.fraction();
  if (matrix.format->layout.scaling == Scaling::kPowerOfTwo) {
    parts["weight_scale"] =
        of_each_group(matrix, *raw_format("U8"), [=](const Block& block, Index) {
          return static_cast<std::uint8_t>(std::ilogb(doubled * block.scale) + 127);
        });
    return parts;
  }
  parts["weight_scale"] =
      of_each_group(matrix, *raw_format("F8_E4M3"),
                    [](const Block& block, Index group) { return block.group_scales[group]; });
  Block first;
  matrix.format->unpack(matrix.read(0, 1).get(), first);
  parts["weight_global_scale"] = one_float(1 / (doubled * first.scale));
  if (matrix.inputs.needs_factor()) parts["input_global_scale"] = one_float(matrix.inputs.factor);
  return parts;
}

Parts compressed_parts(const Tensor& matrix, const PackingStyle& style) {
  const Format& format = *matrix.format;
  if (format.layout.has_table()) return fp4_parts(matrix);
  if (format.layout.scaling == Scaling::kFloat8Levels) {
    return {{"weight", levels_of(matrix, "F8_E4M3", 0)},
            {"weight_scale", scales_of(matrix, float_format(Storage::kF32))}};
  }
  Parts parts{{"weight_scale", scales_of(matrix, *style.scale_format)}};
  if (is_stored_in_bytes(matrix)) {
    parts["weight"] = levels_of(matrix, "I8", 0);
    return parts;
  }
  parts["weight_packed"] = packed_across(matrix, "I32");
  parts["weight_shape"] =
      constant(*raw_format("I64"), {2}, std::vector{matrix.rows(), matrix.cols()});
  if (format.layout.has_offset()) {
    parts["weight_zero_point"] =
        packed_down(zero_points_of(matrix, lift_of(format)), code_bits(format), false);
  }
  if (has_scattered_groups(matrix)) parts["weight_g_idx"] = group_numbers(matrix);
  return parts;
}

Parts exl3_parts(const Tensor& coded) {
  const TrellisShape shape(coded.rows(), coded.cols(), coded.format->trellis_bits);
  const Format& half = float_format(Storage::kF16);
  return {{"trellis", piece_of(coded, 0,
                               {kTrellisSide * shape.bits, shape.rows / kTrellisSide,
                                shape.cols / kTrellisSide},
                               *raw_format("I16"))},
          {"suh", piece_of(coded, shape.col_factors_at(), {shape.cols}, half)},
          {"svh", piece_of(coded, shape.row_factors_at(), {shape.rows}, half)},
          {"mul1", constant(*raw_format("I32"), {}, std::vector{kByteSumMultiplier})}};
}

}  // namespace

std::vector<Tensor> packed_parts(const Tensor& matrix, const PackingStyle& style) {
  const Parts parts = style.container == Container::kGptq   ? gptq_parts(matrix, style)
                      : style.container == Container::kAwq  ? awq_parts(matrix, style)
                      : style.container == Container::kExl3 ? exl3_parts(matrix)
                                                            : compressed_parts(matrix, style);
  std::vector<Tensor> tensors;
  for (const auto& [ending, part] : parts) {
    tensors.emplace_back(part).name = matrix.name.substr(0, matrix.name.rfind('.') + 1) + ending;
  }
  return tensors;
}

bool has_scattered_groups(const Tensor& matrix) {
  return matrix.column_order && !std::ranges::is_sorted(Grouping(matrix).of_column);
}

bool is_stored_in_bytes(const TensorInfo& matrix) {
  return code_bits(*matrix.format) == 8 && matrix.inputs.present();
}

}  // namespace bitmill
