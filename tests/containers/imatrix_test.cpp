#include "containers/imatrix.h"

#include <cmath>

#include "containers/gguf.h"
#include "samples.h"

namespace bitmill {
namespace {

using testing::ElementsAre;

Imatrix sample() {
  return {{{"dense.weight", {{1024, 3072}, {1024}}}, {"experts.weight", {{0, 0, 8, 16}, {0, 4}}}},
          {"text.txt"},
          2,
          512};
}

class EitherForm : public testing::TestWithParam<ImatrixForm> {
 protected:
  Imatrix round_trip(const Imatrix& imatrix) {
    write_imatrix(path_, imatrix, GetParam());
    return read_imatrix(path_);
  }

  TempFolder folder_;
  std::filesystem::path path_ = folder_ / "imatrix";
};
INSTANTIATE_TEST_SUITE_P(Imatrix, EitherForm,
                         testing::Values(ImatrixForm::kGguf, ImatrixForm::kLegacy));

TEST_P(EitherForm, KeepsTheImportance) {
  const Imatrix read = round_trip(sample());
  EXPECT_THAT(read.entries.at("dense.weight").importance(), ElementsAre(1, 3));
  EXPECT_THAT(read.entries.at("experts.weight").importance(), ElementsAre(1, 1, 2, 4));
  EXPECT_THAT(read.datasets, ElementsAre("text.txt"));
  EXPECT_EQ(read.chunk_count, 2);
}

TEST_P(EitherForm, MergesByTokens) {
  Imatrix merged = round_trip(sample());
  Imatrix other = sample();
  other.entries["dense.weight"] = {{5 * 3072, 7 * 3072}, {3072}};
  other.entries["new.weight"] = {{6}, {3}};
  merged.merge(other);
  EXPECT_THAT(merged.entries.at("dense.weight").importance(), ElementsAre(4, 6));
  EXPECT_THAT(merged.entries.at("experts.weight").importance(), ElementsAre(1, 1, 2, 4));
  EXPECT_THAT(merged.entries.at("new.weight").importance(), ElementsAre(2));
  EXPECT_EQ(merged.chunk_count, 4);
  other.entries["dense.weight"].sums.push_back(1);
  EXPECT_THAT([&] { merged.merge(other); }, FailsWith("dense.weight", "different models"));
}

TEST_P(EitherForm, RefusesValuesThatNoRunGives) {
  for (const float value : {NAN, INFINITY, -1.0F}) {
    Imatrix bad = sample();
    bad.entries["dense.weight"].sums[1] = value;
    EXPECT_THAT([&] { round_trip(bad); }, FailsWith(path_.string(), "dense.weight"));
  }
}

TEST_P(EitherForm, SurvivesDamage) {
  round_trip(sample());
  survive_damage(path_, [&] { sample().merge(read_imatrix(path_)); });
}

TEST(Imatrix, OtherFilesAreNamedAsSuch) {
  const TempFolder folder;
  const GgufWriter model(folder / "model.gguf", {}, {});
  for (const auto& path : {model.path(), folder.write("text", "Once upon a time")}) {
    EXPECT_THAT([&] { read_imatrix(path); }, FailsWith("not an importance matrix"));
  }
}

}  // namespace
}  // namespace bitmill
