#include "containers/safetensors.h"

#include "containers/bytes.h"
#include "containers/json_file.h"
#include "containers/paths.h"
#include "samples.h"

namespace bitmill {
namespace {

using testing::ElementsAre;

std::string file_with(std::string_view header, std::size_t data_size) {
  std::string bytes;
  append_bytes<Index>(bytes, std::ssize(header));
  return bytes.append(header).append(data_size, '\0');
}

class Safetensors : public testing::Test {
 protected:
  void write(Index shard_size) {
    copy_all(tensors_, SafetensorsWriter(folder_.path(), slots_for(tensors_), shard_size));
  }
  auto opening() {
    return [this] { return read_safetensors_folder(folder_.path()); };
  }
  auto opening(std::string_view header, std::size_t data_size) {
    folder_.write(kSafetensorsFile, file_with(header, data_size));
    return opening();
  }

  TempFolder folder_;
  std::vector<Tensor> tensors_ = {counting_tensor("a", {3, 2}), counting_tensor("b", {5}, 10),
                                  counting_tensor("c", {2, 2}, 20)};
};

TEST_F(Safetensors, RoundTripsThroughShards) {
  write(40);
  EXPECT_THAT(names_in(folder_.path()),
              ElementsAre("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                          "model.safetensors.index.json"));
  const auto read = opening()();
  ASSERT_EQ(read.size(), tensors_.size());
  for (std::size_t i = 0; i < read.size(); ++i) {
    EXPECT_EQ(read[i].shape, tensors_[i].shape);
    EXPECT_EQ(read[i].to_floats(), tensors_[i].to_floats());
  }
}

TEST_F(Safetensors, OpensDespiteTensorsThatAreNotWeights) {
  const auto read = opening(R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
      "empty": {"dtype": "F32", "shape": [0], "data_offsets": [12, 12]},
      "mask": {"dtype": "BOOL", "shape": [1, 1, 2, 2], "data_offsets": [12, 16]},
      "scalar": {"dtype": "F16", "shape": [], "data_offsets": [16, 18]}})",
                            18)();
  ASSERT_EQ(read.size(), 4);
  EXPECT_THAT(read[0].shape, ElementsAre(3, 2));
  EXPECT_EQ(read[0].format->storage, Storage::kBF16);
  EXPECT_EQ(read[2].format, nullptr);
  EXPECT_EQ(read[2].dtype, "BOOL");
  EXPECT_THAT(read[3].to_floats(), ElementsAre(0));
}

TEST_F(Safetensors, NamesEachFaultOfAFile) {
  const auto one = [&](std::string_view shape, std::string_view offsets) {
    return opening(fmt::format(R"({{"w": {{"dtype": "F32", "shape": {}, "data_offsets": {}}}}})",
                               shape, offsets),
                   8);
  };
  EXPECT_THAT(one("[3]", "[0, 12]"), FailsWith("model.safetensors", "tensor w", "truncated"));
  EXPECT_THAT(one("[3]", "[0, 8]"), FailsWith("needs 12"));
  EXPECT_THAT(one("[2]", "[8, 0]"), FailsWith("data_offsets"));
  EXPECT_THAT(one("[-2]", "[0, 8]"), FailsWith("whole numbers"));
  EXPECT_THAT(one("[4294967296, 4294967296]", "[0, 0]"), FailsWith("limit"));
  EXPECT_THAT(opening(R"({"w": 3})", 0), FailsWith("tensor w"));
  EXPECT_THAT(opening(R"({"a": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]},
                          "b": {"dtype": "U8", "shape": [4], "data_offsets": [2, 6]}})",
                      6),
              FailsWith("overlap"));
  folder_.write(kSafetensorsFile, kLfsPointer);
  EXPECT_THAT(opening(), FailsWith("model.safetensors", "git lfs pull"));
}

TEST_F(Safetensors, ListsEveryMissingShard) {
  write(1);
  std::filesystem::remove(folder_ / "model-00001-of-00003.safetensors");
  std::filesystem::remove(folder_ / "model-00003-of-00003.safetensors");
  EXPECT_THAT(opening(), FailsWith("missing shards", "00001-of-00003", "00003-of-00003"));
}

TEST_F(Safetensors, FollowsTheIndexButNotOutOfTheFolder) {
  write(0);
  const auto index = [&](const std::string& tensor, const std::string& shard) {
    write_json(folder_ / "model.safetensors.index.json", {{"weight_map", {{tensor, shard}}}});
    return opening();
  };
  EXPECT_EQ(index("a", "from-an-earlier-save.safetensors")().size(), 3);
  std::filesystem::rename(folder_ / kSafetensorsFile, folder_ / "odd name.st");
  folder_.write("stray.safetensors", "");
  EXPECT_EQ(index("a", "odd name.st")().size(), 3);
  EXPECT_THAT(index("z", "odd name.st"), FailsWith("odd name.st", "lacks tensor z"));
  EXPECT_THAT(index("a", "x/../../a.safetensors"), FailsWith("outside"));
  EXPECT_THAT(index("a", folder_ / "odd name.st"), FailsWith("outside"));
}

TEST_F(Safetensors, RefusesPicklesWithTheWayOut) {
  EXPECT_THAT(opening(), FailsWith("no model weights"));
  folder_.write("pytorch_model.bin", "");
  EXPECT_THAT(opening(), FailsWith("pytorch_model.bin", "save_pretrained"));
}

TEST_F(Safetensors, SurvivesDamage) {
  write(0);
  survive_damage(folder_ / kSafetensorsFile, [&] {
    for (const SafeTensor& tensor : opening()()) {
      if (tensor.format != nullptr) tensor.to_floats();
    }
  });
}

TEST(JsonFile, TakesWhatPythonWritesAndNamesTheRest) {
  const TempFolder folder;
  const auto reading = [&](std::string_view text, std::size_t limit = kLargestJson) {
    return [path = folder.write("c.json", text), limit] { return read_json(path, limit); };
  };
  EXPECT_EQ(reading("\xEF\xBB\xBF"
                    R"([NaN, -Infinity, -1, "NaN \" [ Infinity"])")()
                .dump(),
            R"([null,null,-1,"NaN \" [ Infinity"])");
  EXPECT_THAT(reading("{\"a\": "), FailsWith("c.json", "not valid JSON"));
  EXPECT_THAT(reading(""), FailsWith("c.json", "not valid JSON"));
  EXPECT_THAT(reading(std::string(100000, '[')), FailsWith("c.json", "nested"));
  EXPECT_THAT(reading("[1, 2]", 3), FailsWith("c.json", "limit"));
}

}  // namespace
}  // namespace bitmill
