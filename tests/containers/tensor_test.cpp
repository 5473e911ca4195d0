#include <rapidcheck.h>

#include <cmath>

#include "base/parallel.h"
#include "containers/gguf.h"
#include "containers/rearrange.h"
#include "samples.h"

namespace bitmill {
namespace {

using testing::ElementsAre;

std::vector<float> read_in_slabs(const Tensor& tensor, Index step) {
  std::vector<float> values(tensor.elements());
  const MatrixView all(values.data(), tensor.rows(), tensor.cols());
  parallel_ranges(tensor.rows(), step, [&](Index first, Index count) {
    tensor.read_floats(first, all.row_range(first, count));
  });
  return values;
}

Tensor in_format(const Tensor& tensor, Storage storage) {
  const TensorInfo info{tensor.name, tensor.shape, &float_format(storage)};
  std::vector<std::byte> bytes(info.bytes());
  store_floats(*info.format, tensor.to_floats(), bytes.data());
  return memory_tensor(info, bytes);
}

TEST(Rearrange, TransposesInAnySlabs) {
  EXPECT_TRUE(rc::check([] {
    const Index cols = *rc::gen::inRange(1, 40);
    const Index rows = *rc::gen::inRange(1, 40);
    const Storage storage = *rc::gen::element(Storage::kF16, Storage::kF32);
    const Tensor turned = transposed(in_format(counting_tensor("t", {cols, rows}), storage));
    const auto values = read_in_slabs(turned, *rc::gen::inRange(1, 20));
    for (Index i = 0; i < rows * cols; ++i) {
      const Index original = i % rows * cols + i / rows;
      RC_ASSERT(values[i] == static_cast<float>(original));
    }
  }));
}

TEST(Rearrange, InterleavesTheHalvesOfEachHead) {
  const auto expected = ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11);
  EXPECT_THAT(interleave_head_halves(counting_tensor("bias", {12}), 6).to_floats(), expected);
  const Tensor matrix = counting_tensor("weight", {1, 12});
  for (Index step = 1; step <= 12; ++step) {
    const Tensor paired = interleave_head_halves(matrix, 6);
    EXPECT_THAT(read_in_slabs(paired, step), expected);
    EXPECT_EQ(read_in_slabs(separate_head_halves(paired, 6), step), matrix.to_floats());
  }
}

TEST(Rearrange, ReportsBadValuesWhereTheFileHasThem) {
  std::vector<float> values(12);
  values[1 * 3 + 2] = NAN;
  const Tensor tensor = float_tensor("w", {3, 4}, values);
  for (const Tensor& view : {tensor, transposed(tensor), interleave_head_halves(tensor, 4)}) {
    EXPECT_THAT([&] { view.to_floats(); }, FailsWith("tensor w, row 1, column 2", "NaN"));
  }
}

TEST(CopyTensor, RoundsLargeTensorsButNeverToInfinity) {
  const TempFolder folder;
  const Tensor source = counting_tensor("w", {1000, 600});
  const auto copying_to = [&](Storage storage) {
    return [&, storage] {
      copy_tensor(source,
                  GgufWriter(folder / "a", {}, {{"w", source.shape, &float_format(storage)}}), 0);
      return read_gguf(folder / "a").tensors.at(0).to_floats();
    };
  };
  EXPECT_EQ(copying_to(Storage::kBF16)(), in_format(source, Storage::kBF16).to_floats());
  EXPECT_THAT(copying_to(Storage::kF16), FailsWith("tensor w, row", "too large", "65504"));
}

TEST(CopyTensor, KeepsTheBytesOfItsOwnFormat) {
  const TempFolder folder;
  const TensorInfo info{"w", {64, 3}, find_format("Q4_0")};
  std::vector<std::byte> bytes(info.bytes());
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 61);
  copy_tensor(memory_tensor(info, bytes), GgufWriter(folder / "a", {}, {info}), 0);
  const auto stored = read_gguf(folder / "a").tensors.at(0).read(0, 3);
  EXPECT_EQ(std::vector(stored.get(), stored.get() + bytes.size()), bytes);
}

}  // namespace
}  // namespace bitmill
