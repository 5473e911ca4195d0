#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "containers/packed/integer_layout.h"
#include "containers/packed/readers.h"
#include "containers/rearrange.h"
#include "formats/folder_formats.h"

namespace bitmill {
namespace {

using ReadFields = BitFields<const std::byte>;

// A matrix of integers, whichever container it is from.
struct IntegerParts {
  Tensor codes;  // Each row is a stream of fields, in the order of the inputs.
  Index cols;
  int bits;
  Tensor scales;  // A row for each output, or one for all; a column for each group.
  std::optional<Tensor> groups{};  // Of each input.
  // Given the bytes of `zeros`, the code that stands for zero.
  std::optional<Tensor> zeros{};
  std::function<unsigned(const std::byte*, Index row, Index group)> zero_of{};
};

int bits_of(const Tensor& words, Index word_count, Index fields) {
  const Index bits = word_count * kWordBits / fields;
  if (bits < 1 || bits > 8 || bits * fields != word_count * kWordBits) {
    fail_with_shape(words, fmt::format("does not hold {} codes side by side", fields));
  }
  return static_cast<int>(bits);
}

std::vector<Index> groups_of(const IntegerParts& parts) {
  const Index count = parts.scales.cols();
  std::vector<Index> groups(parts.cols);
  if (!parts.groups) {
    if (parts.cols % count != 0) fail_with_shape(parts.scales, "does not divide the inputs evenly");
    for (Index col = 0; col < parts.cols; ++col) groups[col] = col / (parts.cols / count);
    return groups;
  }
  if (parts.groups->cols() != parts.cols)
    fail_with_shape(*parts.groups, "does not match the inputs");
  const auto stored = parts.groups->read(0, 1);
  for (Index col = 0; col < parts.cols; ++col) {
    groups[col] = read_as<std::int32_t>(stored.get() + col * sizeof(std::int32_t));
    if (groups[col] < 0 || groups[col] >= count) {
      fail("{} names group {}, and there are {}", parts.groups->source->origin(), groups[col],
           count);
    }
  }
  return groups;
}

// The largest size of group that divides all of them, which are sorted.
Index reach_of(const std::vector<Index>& groups) {
  Index reach = std::ssize(groups);
  for (Index col = 1; col < std::ssize(groups); ++col) {
    if (groups[col] != groups[col - 1]) reach = std::gcd(reach, col);
  }
  return reach;
}

bool has_zero_points(const IntegerParts& parts) {
  if (!parts.zeros) return false;
  const auto bytes = parts.zeros->read(0, parts.zeros->rows());
  for (Index group = 0; group < parts.scales.cols(); ++group) {
    for (Index row = 0; row < parts.codes.rows(); ++row) {
      if (parts.zero_of(bytes.get(), row, group) != 1U << (parts.bits - 1)) return true;
    }
  }
  return false;
}

// Rows in the blocks of integer_format.
struct CodeBlocks {
  IntegerParts parts;
  const Format* format;
  std::vector<Index> groups;  // By stored column.
  std::shared_ptr<const std::vector<Index>> order;

  void operator()(Index first, Index count, std::byte* block) const {
    const bool shares_scales = parts.scales.rows() == 1;
    Matrix scales(shares_scales ? 1 : count, parts.scales.cols());
    parts.scales.read_floats(shares_scales ? 0 : first, scales.view());
    const auto codes = parts.codes.read(first, count);
    const auto zeros = format->layout.has_offset()
                           ? parts.zeros.value().read(0, parts.zeros.value().rows())
                           : nullptr;
    const Index size = code_bytes(parts.bits);
    for (Index row = 0; row < count; ++row) {
      const std::byte* stream = codes.get() + row * parts.codes.row_bytes();
      for (Index col = 0; col < parts.cols; col += kCodeBlock, block += format->block_bytes) {
        if (!order) std::memcpy(block, stream + col / kCodeBlock * size, size);
        for (Index i = 0; order && i < kCodeBlock; ++i) {
          BitFields<std::byte>{block, 4, parts.bits}.set(
              i, ReadFields{stream, 4, parts.bits}.get((*order)[col + i]));
        }
        write_as(block + size, scales[shares_scales ? 0 : row][groups[col]]);
        if (!zeros) continue;
        const unsigned zero = parts.zero_of(zeros.get(), first + row, groups[col]);
        write_as(block + size + sizeof(float),
                 static_cast<std::int8_t>(zero - (1U << (parts.bits - 1))));
      }
    }
  }
};

Tensor in_code_blocks(const IntegerParts& parts) {
  const Index rows = parts.codes.rows();
  if (parts.scales.rows() != rows && parts.scales.elements() != 1) {
    fail_with_shape(parts.scales, fmt::format("does not have scales for {} outputs", rows));
  }
  std::vector<Index> groups = groups_of(parts);
  std::shared_ptr<std::vector<Index>> order;
  if (!std::ranges::is_sorted(groups)) {
    order = std::make_shared<std::vector<Index>>(parts.cols);
    std::iota(order->begin(), order->end(), 0);
    std::ranges::stable_sort(*order, {}, [&](Index col) { return groups[col]; });
    std::ranges::sort(groups);
  }
  const Index reach = reach_of(groups);
  if (reach % kCodeBlock != 0) {
    fail("{} has groups of {} inputs, and only multiples of {} can be read",
         parts.scales.source->origin(), reach, kCodeBlock);
  }
  const Format& format = integer_format(
      parts.bits, parts.scales.cols() == 1 ? Format::kWholeRow : reach, has_zero_points(parts));
  Tensor matrix = assembled(parts.codes, {parts.cols, rows}, format,
                            CodeBlocks{parts, &format, std::move(groups), order});
  matrix.column_order = order;
  return matrix;
}

void require_shape(const Tensor& tensor, Index cols, Index rows) {
  if (tensor.cols() != cols || tensor.rows() != rows) {
    fail_with_shape(tensor, fmt::format("should be [{}, {}]", rows, cols));
  }
}

std::optional<Tensor> take_groups(StoredModule& module, std::string_view ending) {
  if (module.find(ending) == nullptr) return std::nullopt;
  return module.take(ending, "I32", 1);
}

}  // namespace

Tensor read_gptq(StoredModule& module, bool zero_points_are_one_less) {
  const Tensor words = module.take(".qweight", "I32");
  const Tensor zeros = module.take(".qzeros", "I32");
  const Tensor scales = module.take(".scales", "");
  const int bits = bits_of(zeros, zeros.cols(), words.cols());
  require_shape(scales, words.cols(), zeros.rows());
  if (words.rows() % bits != 0) fail_with_shape(words, "does not hold whole blocks of 32 inputs");
  const auto zero_of = [=, stride = zeros.row_bytes()](const std::byte* bytes, Index row,
                                                       Index group) {
    const ReadFields fields{bytes + group * stride, 4, bits};
    const unsigned highest = (1U << bits) - 1;
    if (!zero_points_are_one_less) return fields.get(row);
    if (kWordBits % bits != 0) return (fields.get(row) + 1) & highest;
    // Loaders add to whole words, so a field that wraps round carries into the next.
    const std::uint32_t word =
        read_as<std::uint32_t>(fields.word_at(row * bits)) + UINT32_MAX / highest;
    return word >> row * bits % kWordBits & highest;
  };
  return in_code_blocks({transposed_words(words), words.rows() * kWordBits / bits, bits,
                         transposed(scales), take_groups(module, ".g_idx"), zeros, zero_of});
}

Tensor read_awq(StoredModule& module) {
  const Tensor words = module.take(".qweight", "I32");
  const Tensor zeros = module.take(".qzeros", "I32");
  const Tensor scales = module.take(".scales", "");
  const Index cols = words.rows();
  require_shape(scales, 8 * words.cols(), zeros.rows());
  require_shape(zeros, words.cols(), scales.rows());
  const auto gather = [eights = transposed_words(words), cols](Index first, Index count,
                                                               std::byte* rows) {
    const auto stored = eights.read(first / 8, ceil_div(first + count, 8) - first / 8);
    for (Index row = first; row < first + count; ++row) {
      const std::byte* word = stored.get() + (row / 8 - first / 8) * eights.row_bytes();
      const int shift = 4 * kAwqNibbles[row % 8];
      for (Index pair = 0; pair < cols / 2; ++pair, word += 8) {
        const std::uint64_t nibbles = read_as<std::uint64_t>(word) >> shift;
        *rows++ = static_cast<std::byte>((nibbles & 0x0F) | (nibbles >> 28 & 0xF0));
      }
    }
  };
  const auto zero_of = [stride = zeros.row_bytes()](const std::byte* bytes, Index row,
                                                    Index group) {
    return ReadFields{bytes + group * stride, 4, 4}.get(awq_place(row));
  };
  return in_code_blocks({assembled(words, {cols / 2, scales.cols()}, *raw_format("U8"), gather),
                         cols,
                         4,
                         transposed(scales),
                         {},
                         zeros,
                         zero_of});
}

Tensor read_packed_integers(StoredModule& module) {
  const Tensor words = module.take(".weight_packed", "I32");
  const SafeTensor* stated = module.find(".weight_shape");
  const Tensor shape =
      module.take(".weight_shape", stated != nullptr && stated->dtype == "I32" ? "I32" : "I64", 1);
  require_shape(shape, 2, 1);
  const Index cols = read_as<std::uint32_t>(shape.read(0, 1).get() + shape.format->block_bytes);
  const int bits = bits_of(words, words.cols(), std::max<Index>(cols, 1));
  IntegerParts parts{words, words.cols() * kWordBits / bits, bits,
                     module.take(".weight_scale", "", -1), take_groups(module, ".weight_g_idx")};
  if (module.find(".weight_zero_point") != nullptr) {
    const Tensor& zeros = parts.zeros.emplace(module.take(".weight_zero_point", "I32"));
    require_shape(zeros, parts.scales.cols(), ceil_div(words.rows() * bits, kWordBits));
    parts.zero_of = [bits, stride = zeros.row_bytes()](const std::byte* bytes, Index row,
                                                       Index group) {
      return ReadFields{bytes + 4 * group, stride, bits}.get(row);
    };
  }
  return in_code_blocks(parts);
}

Tensor read_byte_integers(StoredModule& module) {
  constexpr std::byte kSign{0x80};
  const Tensor levels = module.take(".weight", "I8");
  const auto lift = [levels, kSign](Index first, Index count, std::byte* rows) {
    const auto stored = levels.read(first, count);
    std::transform(stored.get(), stored.get() + count * levels.cols(), rows,
                   [&](std::byte level) { return level ^ kSign; });
  };
  IntegerParts parts{assembled(levels, levels.shape, *levels.format, lift), levels.cols(), 8,
                     module.take(".weight_scale", "", -1), take_groups(module, ".weight_g_idx")};
  if (module.find(".weight_zero_point") != nullptr) {
    const Tensor& zeros = parts.zeros.emplace(module.take(".weight_zero_point", "I8", -1));
    require_shape(zeros, parts.scales.cols(), parts.scales.rows());
    parts.zero_of = [kSign, stride = zeros.rows() > 1 ? zeros.cols() : 0](const std::byte* bytes,
                                                                          Index row, Index group) {
      return std::to_integer<unsigned>(bytes[row * stride + group] ^ kSign);
    };
  }
  return in_code_blocks(parts);
}

}  // namespace bitmill
