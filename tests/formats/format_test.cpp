#include <algorithm>

#include "support/numeric.h"

namespace bitmill {
namespace {

RUN_ON_EACH_ISA(Formats);

TEST(Registry, HasTheSizesOfTheSpecification) {
  EXPECT_EQ(find_format("q3_k")->block_bytes, 110);
  EXPECT_EQ(find_format("Q3_K")->bits_per_weight(), 3.4375);
  EXPECT_EQ(find_gguf_format(14), find_format("Q6_K"));
  EXPECT_EQ(find_format("draft"), nullptr);
  EXPECT_EQ(float_format(Storage::kBF16).name, "BF16");
}

TEST(Registry, PackingRestoresEveryBit) {
  for (const Format* format : block_formats()) {
    const auto bytes = random_blocks(*format, 50 * format->block_size, 1);
    auto again = bytes;
    for (std::size_t at = 0; at < bytes.size(); at += format->block_bytes) {
      Block block;
      format->unpack(&bytes[at], block);
      std::fill_n(&again[at], format->block_bytes, std::byte{0x55});
      format->pack(block, &again[at]);
    }
    EXPECT_EQ(again, bytes) << format->name;
  }
}

TEST_P(Formats, DecodeABlockLaidOutByHand) {
  std::vector<std::byte> bytes(110);
  bytes[1] = std::byte{0b10};         // The high bit of value 33.
  bytes[32 + 1] = std::byte{0b1100};  // Its low bits.
  bytes[96 + 2] = std::byte{5};       // The low bits of the third scale.
  bytes[104 + 2] = std::byte{2};      // Its high bits: 37, which stands for 5.
  write_as(&bytes[108], Half::from(0.5F));
  const Matrix values = decode_rows(*find_format("Q3_K"), bytes, 256);
  EXPECT_EQ(values[0][33], 0.5F * 5 * 3);
  EXPECT_EQ(values[0][32], 0.5F * 5 * -4);
  EXPECT_EQ(values[0][0], 0.5F * -32 * -4);
}

// The vector code uses the processor's conversions, which makes it an outside judge of ours.
TEST_P(Formats, HalvesConvertAsTheScalarCodeDoes) {
  std::vector<float> values;
  for (std::uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float low = Half{bits}.value();
    const float tie = (low + Half{static_cast<std::uint16_t>(bits + 1)}.value()) / 2;
    values.insert(values.end(), {low, -tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 1e9F)});
  }
  values.insert(values.begin(), {65519.0F, 65520.0F});
  std::vector<Half> halves(values.size());
  auto* bytes = reinterpret_cast<std::byte*>(halves.data());
  store_floats(float_format(Storage::kF16), values, bytes);
  std::vector<float> back(values.size());
  dequantize(float_format(Storage::kF16), bytes, back);
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(halves[i].bits, Half::from(values[i]).bits) << values[i];
    ASSERT_EQ(back[i], halves[i].value());
  }
  EXPECT_EQ(back[0], kLargestHalf);
  EXPECT_EQ(back[1], INFINITY);
}

TEST_P(Formats, PlainOnesRoundByTheirExtremesToWithinAStep) {
  std::vector<const Format*> plain;
  std::ranges::copy_if(block_formats(), std::back_inserter(plain),
                       [](const Format* format) { return is_plain(*format); });
  EXPECT_EQ(plain.size(), 6);
  for (const Format* format : plain) {
    const Index size = format->block_size;
    std::vector<float> values(21 * size);
    // Each block has a size of its own, and the first is all zeros.
    for (Index i = 0; i < std::ssize(values); ++i) {
      const Index block = i / size;
      values[i] = static_cast<float>(block) *
                  (std::sin(static_cast<float>(i * i)) + (block % 2 == 0 ? 0.3F : -0.3F));
    }
    std::vector<std::byte> bytes(format->bytes_for(std::ssize(values)));
    EXPECT_EQ(round_by_extremes(*format, values, bytes.data()), std::ranges::max(values));
    const Matrix back = decode_rows(*format, bytes, size);
    for (Index i = 0; i < std::ssize(values); ++i) {
      const Index block = i / size;
      const float step =
          2.6F * static_cast<float>(block) / static_cast<float>(1 << format->layout.levels.bits());
      ASSERT_NEAR(back[block][i % size], values[i], 0.6F * step) << format->name << " " << i;
    }
    values[size + 5] = NAN;
    EXPECT_TRUE(std::isnan(round_by_extremes(*format, values, bytes.data())));
  }
}

TEST_P(Formats, FindTheFirstValueOutOfRange) {
  std::vector<float> values(37, -2);
  EXPECT_EQ(find_beyond(values, 2), -1);
  values[36] = NAN;
  EXPECT_EQ(find_beyond(values, 2), 36);
  values[3] = -2.5F;
  EXPECT_EQ(find_beyond(values, 2), 3);
}

}  // namespace
}  // namespace bitmill
