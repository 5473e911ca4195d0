#include "containers/bytes.h"
#include "model/lora.h"
#include "support/mock_hub.h"
#include "support/tiny_model.h"

namespace bitmill {
namespace {

namespace fs = std::filesystem;

struct Stored {
  std::string dtype;
  std::vector<Index> shape;  // As PyTorch gives it.
  std::string bytes;
};
using StoredByName = std::map<std::string, Stored>;

Stored stored_floats(std::vector<Index> shape, const std::vector<float>& values) {
  return {"F32", std::move(shape), std::string(as_text(std::as_bytes(std::span(values))))};
}

Stored filled(const std::vector<Index>& shape, float value) {
  return stored_floats(shape, std::vector<float>(checked_element_count(shape), value));
}

void write_stored(const fs::path& path, const StoredByName& tensors) {
  Json header = Json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  std::string length;
  append_bytes<Index>(length, std::ssize(header.dump()));
  write_file(path, length + header.dump() + data);
}

class Sources : public testing::Test {
 protected:
  static constexpr const char* kUp = "model.layers.0.mlp.up_proj.weight";  // 96 by 64.
  static constexpr const char* kWrapped = "base_model.model.model.layers.0.mlp.up_proj";

  // The model, with `changes` in place of the matrix kUp.
  Checkpoint open_changed(const StoredByName& changes) {
    TinyModel::Weights rest = model_.weights();
    rest.erase(kUp);
    const fs::path path = model_.write(folder_ / std::to_string(++count_), rest);
    fs::rename(path / "model.safetensors", path / "rest.safetensors");
    write_stored(path / "changes.safetensors", changes);
    return open_checkpoint({path});
  }

  fs::path write_adapter(const StoredByName& tensors, std::string_view config = "{}") {
    fs::path path = folder_ / std::to_string(++count_) / "tuned";
    fs::create_directories(path);
    write_file(path / "adapter_config.json", config);
    write_stored(path / "adapter_model.safetensors", tensors);
    return path;
  }
  Checkpoint open_adapted(const std::string& adapter) {
    return open_checkpoint({.model = model_.write(folder_ / "base"), .lora = adapter});
  }
  static StoredByName pair_of_rank_two(Index cols = 64) {
    return {{kWrapped + std::string(".lora_A.weight"), filled({2, cols}, 0.5F)},
            {kWrapped + std::string(".lora_B.weight"), filled({96, 2}, 0.25F)}};
  }

  TempFolder folder_;
  TinyModel model_{.layers = 1, .tied = true};
  int count_ = 0;
};

TEST_F(Sources, Fp8BlocksMayBeCutShortAtTheEdge) {
  model_.settings["quantization_config"] = {{"quant_method", "fp8"},
                                            {"weight_block_size", {64, 48}}};
  const Stored threes{"F8_E4M3", {96, 64}, std::string(96 * 64, 0x44)};
  const std::string scales = kUp + std::string("_scale_inv");
  const Checkpoint model =
      open_changed({{kUp, threes}, {scales, stored_floats({2, 2}, {1, 2, 4, 8})}});
  Matrix rows(2, 64);
  model.at("blk.0.ffn_up.weight").read_floats(63, rows.view());
  EXPECT_THAT((std::array{rows[0][47], rows[0][48], rows[1][47], rows[1][48]}),
              testing::ElementsAre(3, 6, 12, 24));

  const auto mistiled = [&] { open_changed({{kUp, threes}, {scales, filled({5, 2}, 1)}}); };
  EXPECT_THAT(mistiled, FailsWith("changes.safetensors", "_scale_inv", "does not tile"));
  const auto truncated = [&] { open_changed({{kUp, {"F8_E4M3", {96, 64}, std::string(96, 0)}}}); };
  EXPECT_THAT(truncated, FailsWith("changes.safetensors", "has 96 bytes"));
}

TEST_F(Sources, ANanAmongFp8ValuesIsLocated) {
  Stored values{"F8_E4M3", {96, 64}, std::string(96 * 64, 0)};
  values.bytes[70 * 64 + 3] = 0x7F;
  const Checkpoint model =
      open_changed({{kUp, values}, {kUp + std::string("_scale"), filled({}, 1)}});
  EXPECT_THAT([&] { model.at("blk.0.ffn_up.weight").to_floats(); },
              FailsWith("changes.safetensors", kUp, "row 70, column 3", "NaN"));
}

TEST_F(Sources, NibblesAreReadAsMxfp4OrNvfp4) {
  const auto open_with_scales = [&](const Stored& scales) {
    return open_changed(
        {{kUp + std::string("_packed"), {"U8", {96, 32}, std::string(96 * 32, '\xF1')}},
         {kUp + std::string("_scale"), scales}});
  };
  const auto values = open_with_scales({"U8", {96, 2}, std::string(192, '\x80')})
                          .at("blk.0.ffn_up.weight")
                          .to_floats();
  EXPECT_EQ(values[62], 1);
  EXPECT_EQ(values[63], -12);
  const Stored of_nvfp4{"F8_E4M3", {96, 4}, std::string(384, 0x38)};
  EXPECT_EQ(open_with_scales(of_nvfp4).at("blk.0.ffn_up.weight").to_floats()[63], -6);
  const Stored of_neither{"F8_E4M3", {96, 8}, std::string(768, 0x38)};
  EXPECT_THAT([&] { open_with_scales(of_neither); }, FailsWith("weight_packed", "not as MXFP4"));
}

TEST_F(Sources, AnAdapterAddsItsPairsAndSubstitutesItsHead) {
  StoredByName tensors = pair_of_rank_two();
  tensors["base_model.model.lm_head.weight"] = filled({264, 64}, 7);
  const Checkpoint merged = open_adapted(write_adapter(tensors, R"({"lora_alpha": 16})"));
  EXPECT_EQ(merged.name, "base-tuned");
  std::vector<float> expected = model_.weights().at(kUp).to_floats();
  for (float& value : expected) value += 2;
  EXPECT_EQ(merged.at("blk.0.ffn_up.weight").to_floats(), expected);
  EXPECT_THAT(merged.at("output.weight").to_floats(), testing::Each(7));
  EXPECT_EQ(open_adapted(write_adapter(pair_of_rank_two())).find("output.weight"), nullptr);
}

TEST_F(Sources, AnAdapterThatWouldMergeWronglyIsRefused) {
  const auto merging = [&](const StoredByName& tensors, std::string_view config = "{}") {
    return [this, path = write_adapter(tensors, config)] { open_adapted(path); };
  };
  const StoredByName sound = pair_of_rank_two();
  EXPECT_THAT(merging(pair_of_rank_two(32)), FailsWith("adapter_model", "96 by 32", "96 by 64"));
  EXPECT_THAT(merging({*sound.begin()}), FailsWith("lora_A", "pair"));
  EXPECT_THAT(merging({*sound.rbegin()}), FailsWith("lora_B", "no place"));
  EXPECT_THAT(merging({}), FailsWith("adapter_model", "nothing"));
  EXPECT_THAT(merging(sound, R"({"peft_type": "IA3"})"), FailsWith("adapter_config", "IA3"));
  EXPECT_THAT(merging(sound, R"({"init_lora_weights": "pissa"})"), FailsWith("pissa"));
  EXPECT_THAT(merging(sound, R"({"lora_alpha": "x"})"), FailsWith("adapter_config"));

  const fs::path path = write_adapter(sound);
  Checkpoint folded = open_checkpoint({folder_ / "base"});
  folded.metadata.set("bitmill.transforms", std::vector<std::string>{"padding"});
  EXPECT_THAT([&] { merge_lora(path, folded); }, FailsWith("folded"));
  EXPECT_THAT([&] { open_checkpoint({path}); }, FailsWith("--lora"));
  fs::rename(path / "adapter_model.safetensors", path / "adapter_model.bin");
  EXPECT_THAT([&] { open_adapted(path); }, FailsWith("pickle", "save_pretrained"));
}

TEST_F(Sources, AnAdapterComesFromTheHubToo) {
  MockHub hub;
  const fs::path path = write_adapter(pair_of_rank_two());
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) {
    hub.files[name] = read_file(path / name, 1 << 20);
  }
  EXPECT_EQ(open_adapted("owner/model").at("blk.0.ffn_up.weight").to_floats(),
            open_adapted(path).at("blk.0.ffn_up.weight").to_floats());
}

TEST_F(Sources, OnlyAnImagePlaceholderMayLackARow) {
  model_.vocabulary = 259;
  const fs::path path = model_.write(folder_ / "text");
  Json config = {{"added_tokens_decoder", {{"259", {{"content", "<image>"}, {"special", true}}}}}};
  write_json(path / "tokenizer_config.json", config);
  EXPECT_THAT([&] { open_checkpoint({path}); }, FailsWith("Without a row", "<image>"));
  config["image_token"] = "<image>";
  write_json(path / "tokenizer_config.json", config);
  EXPECT_EQ(open_checkpoint({path}).metadata.array<std::string>("tokenizer.ggml.tokens")->size(),
            259);
}

}  // namespace
}  // namespace bitmill
