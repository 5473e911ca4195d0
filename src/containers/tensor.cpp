#include "containers/tensor.h"

#include <cassert>
#include <cmath>

#include "base/error.h"
#include "base/half.h"
#include "formats/opaque.h"
#include "formats/trellis.h"

namespace bitmill {
namespace {

class MappedRows : public RowSource {
 public:
  MappedRows(std::shared_ptr<const MappedFile> file, Index offset, Index row_bytes,
             std::string name)
      : file_(std::move(file)), offset_(offset), row_bytes_(row_bytes), name_(std::move(name)) {}

  std::shared_ptr<const std::byte> read(Index first, Index count) const override {
    const auto part = file_->bytes().subspan(offset_ + first * row_bytes_, count * row_bytes_);
    return {part.data(), [file = file_, part](const std::byte*) { file->release(part); }};
  }

  std::string origin() const override {
    return fmt::format("{}: tensor {}", file_->path().string(), name_);
  }

 private:
  std::shared_ptr<const MappedFile> file_;
  Index offset_;
  Index row_bytes_;
  std::string name_;
};

class OwnedRows : public RowSource {
 public:
  OwnedRows(const TensorInfo& info, std::vector<std::byte> bytes)
      : bytes_(std::make_shared<std::vector<std::byte>>(std::move(bytes))),
        row_bytes_(info.row_bytes()),
        name_(info.name) {}

  std::shared_ptr<const std::byte> read(Index first, Index /*count*/) const override {
    return {bytes_, bytes_->data() + first * row_bytes_};
  }

  std::string origin() const override { return "tensor " + name_; }

 private:
  std::shared_ptr<const std::vector<std::byte>> bytes_;
  Index row_bytes_;
  std::string name_;
};

}  // namespace

Index TensorInfo::rows() const {
  Index product = 1;
  for (std::size_t i = 1; i < shape.size(); ++i) product *= shape[i];
  return product;
}

Index TensorInfo::bytes() const {
  if (format->is_trellis()) return TrellisShape(rows(), cols(), format->trellis_bits).bytes();
  return rows() * row_bytes();
}

Index TensorInfo::file_bytes() const {
  if (format->trellis_bits > 0) return TrellisShape(rows(), cols(), format->trellis_bits).bytes();
  if (format->file_bits == 0) return bytes();
  const Index row_scales = format->reach == Format::kWholeRow ? rows() * Index{sizeof(Half)} : 0;
  return std::llround(static_cast<double>(elements()) * format->file_bits / 8) + row_scales;
}

std::string RowSource::locate(Index row, Index col) const {
  return fmt::format("{}, row {}, column {}", origin(), row, col);
}

void Tensor::read_floats(Index first, MatrixView values, float limit) const {
  assert(values.cols == cols() && first + values.rows <= rows());
  decode(read(first, values.rows).get(), first, values, limit);
}

void Tensor::decode(const std::byte* stored, Index first, MatrixView values, float limit) const {
  if (is_opaque(*format))
    fail("{}: the type {} cannot hold weights", source->origin(), format->name);
  for (Index row = 0; row < values.rows; ++row) {
    dequantize(*format, stored + row * row_bytes(), values.row(row));
    if (column_order) {
      thread_local std::vector<float> as_stored;
      as_stored.assign(values[row], values[row] + values.cols);
      for (Index i = 0; i < values.cols; ++i) values[row][(*column_order)[i]] = as_stored[i];
    }
    const Index col = find_beyond(values.row(row), limit);
    if (col < 0) continue;
    const float value = values[row][col];
    const std::string place = source->locate(first + row, col);
    if (std::isfinite(value)) {
      fail("{}: the value {} is too large for the target type, which ends at {}", place, value,
           limit);
    }
    fail("{}: the value is {}, so the model is damaged", place,
         std::isnan(value) ? "NaN" : "infinite");
  }
}

std::vector<float> Tensor::to_floats() const {
  std::vector<float> values(elements());
  read_floats(0, {values.data(), rows(), cols()});
  return values;
}

bool are_identical(const Tensor& one, const Tensor& other) {
  if (one.shape != other.shape || one.format != other.format) return false;
  if (one.column_order != other.column_order) return false;
  if (one.source == other.source) return true;
  const Index step = ceil_div(Index{4} << 20, one.row_bytes());
  for (Index first = 0; first < one.rows(); first += step) {
    const Index count = std::min(step, one.rows() - first);
    if (std::memcmp(one.read(first, count).get(), other.read(first, count).get(),
                    count * one.row_bytes()) != 0) {
      return false;
    }
  }
  return true;
}

Index checked_element_count(std::span<const Index> shape) {
  constexpr Index kMostElements = Index{1} << 40;
  Index count = 1;
  for (const Index dimension : shape) {
    if (dimension < 1) fail("a dimension is {}", dimension);
    if (dimension > kMostElements / count) fail("more than the limit of {} values", kMostElements);
    count *= dimension;
  }
  return count;
}

std::shared_ptr<const RowSource> mapped_rows(std::shared_ptr<const MappedFile> file, Index offset,
                                             Index row_bytes, std::string name) {
  return std::make_shared<MappedRows>(std::move(file), offset, row_bytes, std::move(name));
}

Tensor memory_tensor(TensorInfo info, std::vector<std::byte> bytes) {
  assert(std::ssize(bytes) == info.bytes());
  auto source = std::make_shared<OwnedRows>(info, std::move(bytes));
  return {std::move(info), std::move(source)};
}

Tensor float_tensor(std::string name, std::vector<Index> shape, std::span<const float> values) {
  const auto bytes = std::as_bytes(values);
  return memory_tensor({std::move(name), std::move(shape), &float_format(Storage::kF32)},
                       {bytes.begin(), bytes.end()});
}

}  // namespace bitmill
