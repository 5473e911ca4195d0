#pragma once

#include <cmath>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "containers/json_file.h"
#include "containers/safetensors.h"
#include "text/bpe/vocabulary.h"

namespace bitmill {

// A small random Hugging Face model. It spells out every name itself, so that it checks the
// architecture tables rather than repeats them.
struct TinyModel {
  // The bytes have their own values as ids; then come "th", "<s>" and "</s>".
  static constexpr Token kBos = 257;
  static constexpr Token kEos = 258;

  std::string type = "llama";  // Or "mistral", "qwen2", "qwen3", "gpt2".
  Index layers = 2;
  Index width = 64;
  Index ffn_width = 96;
  Index heads = 4;
  Index kv_heads = 2;   // GPT-2 has one for each head.
  Index head_size = 0;  // Zero: the heads share out the width.
  Index vocabulary = 264;
  Index context = 512;
  bool tied = false;
  bool biases = false;  // For Llama; the others have no choice.
  Storage storage = Storage::kF32;
  Index shard_size = 0;
  unsigned seed = 1;
  Json settings = Json::object();  // Merged into config.json, where a null removes a key.

  // By Hugging Face's names, as F32.
  using Weights = std::map<std::string, Tensor>;

  Weights weights() const {
    Builder builder{std::mt19937(seed), {}};
    if (type == "gpt2") {
      add_gpt2(builder);
    } else {
      add_llama_like(builder);
    }
    if (!tied) builder.linear("lm_head", width, vocabulary, false);
    return builder.made;
  }

  // Creates the folder, and returns its path.
  std::filesystem::path write(const std::filesystem::path& folder) const {
    return write(folder, weights());
  }

  std::filesystem::path write(const std::filesystem::path& folder, const Weights& stored) const {
    std::filesystem::create_directories(folder);
    write_json(folder / "config.json", config());
    write_tokenizer(folder);
    std::vector<TensorInfo> slots;
    for (const auto& [name, tensor] : stored) {
      slots.push_back({name, tensor.shape, &float_format(storage)});
    }
    const SafetensorsWriter writer(folder, slots, shard_size);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      // Not copy_tensor, which would refuse the NaNs that a test puts in on purpose.
      const Tensor& tensor = stored.at(slots[i].name);
      std::vector<float> values(tensor.elements());
      std::vector<std::byte> bytes(slots[i].bytes());
      dequantize(*tensor.format, tensor.read(0, tensor.rows()).get(), values);
      store_floats(*slots[i].format, values, bytes.data());
      writer.write_rows(i, 0, bytes);
    }
    return folder;
  }

  struct Builder {
    std::mt19937 random;
    Weights made;

    void add(const std::string& name, std::vector<Index> shape, float mean, float deviation) {
      std::normal_distribution<float> normal(mean, deviation);
      std::vector<float> values(checked_element_count(shape));
      for (float& value : values) value = normal(random);
      made[name] = float_tensor(name, std::move(shape), values);
    }
    void norm(const std::string& name, Index size, bool bias) {
      add(name + ".weight", {size}, 1, 0.2F);
      if (bias) add(name + ".bias", {size}, 0, 0.2F);
    }
    void linear(const std::string& name, Index inputs, Index outputs, bool bias) {
      add(name + ".weight", {inputs, outputs}, 0, 1 / std::sqrt(static_cast<float>(inputs)));
      if (bias) add(name + ".bias", {outputs}, 0, 0.2F);
    }
    // GPT-2 stores a row for each input.
    void conv1d(const std::string& name, Index inputs, Index outputs) {
      add(name + ".weight", {outputs, inputs}, 0, 1 / std::sqrt(static_cast<float>(inputs)));
      add(name + ".bias", {outputs}, 0, 0.2F);
    }
  };

  Index head() const { return head_size > 0 ? head_size : width / heads; }

  void add_llama_like(Builder& builder) const {
    builder.linear("model.embed_tokens", width, vocabulary, false);
    builder.norm("model.norm", width, false);
    const bool qkv_biases = biases || type == "qwen2";
    for (Index i = 0; i < layers; ++i) {
      const std::string layer = fmt::format("model.layers.{}.", i);
      builder.norm(layer + "input_layernorm", width, false);
      builder.linear(layer + "self_attn.q_proj", width, heads * head(), qkv_biases);
      builder.linear(layer + "self_attn.k_proj", width, kv_heads * head(), qkv_biases);
      builder.linear(layer + "self_attn.v_proj", width, kv_heads * head(), qkv_biases);
      builder.linear(layer + "self_attn.o_proj", heads * head(), width, biases);
      if (type == "qwen3") {
        builder.norm(layer + "self_attn.q_norm", head(), false);
        builder.norm(layer + "self_attn.k_norm", head(), false);
      }
      builder.norm(layer + "post_attention_layernorm", width, false);
      builder.linear(layer + "mlp.gate_proj", width, ffn_width, biases);
      builder.linear(layer + "mlp.up_proj", width, ffn_width, biases);
      builder.linear(layer + "mlp.down_proj", ffn_width, width, biases);
    }
  }

  void add_gpt2(Builder& builder) const {
    builder.linear("transformer.wte", width, vocabulary, false);
    builder.linear("transformer.wpe", width, context, false);
    builder.norm("transformer.ln_f", width, true);
    for (Index i = 0; i < layers; ++i) {
      const std::string layer = fmt::format("transformer.h.{}.", i);
      builder.norm(layer + "ln_1", width, true);
      builder.conv1d(layer + "attn.c_attn", width, 3 * width);
      builder.conv1d(layer + "attn.c_proj", width, width);
      builder.norm(layer + "ln_2", width, true);
      builder.conv1d(layer + "mlp.c_fc", width, ffn_width);
      builder.conv1d(layer + "mlp.c_proj", ffn_width, width);
    }
  }

  Json config() const {
    Json all = {{"model_type", type},
                {"vocab_size", vocabulary},
                {"bos_token_id", kBos},
                {"eos_token_id", kEos},
                {"tie_word_embeddings", tied}};
    if (type == "gpt2") {
      all.update({{"n_layer", layers},
                  {"n_embd", width},
                  {"n_inner", ffn_width},
                  {"n_head", heads},
                  {"n_positions", context},
                  {"layer_norm_epsilon", 1e-5}});
    } else {
      all.update({{"num_hidden_layers", layers},
                  {"hidden_size", width},
                  {"intermediate_size", ffn_width},
                  {"num_attention_heads", heads},
                  {"num_key_value_heads", kv_heads},
                  {"head_dim", head()},
                  {"max_position_embeddings", context},
                  {"rms_norm_eps", 1e-5},
                  {"rope_theta", 1000},
                  {"attention_bias", biases},
                  {"mlp_bias", biases}});
    }
    all.merge_patch(settings);
    return all;
  }

  static void write_tokenizer(const std::filesystem::path& folder) {
    Json tokenizer = Json::parse(R"({
      "version": "1.0",
      "added_tokens": [],
      "pre_tokenizer":
        {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
      "decoder":
        {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
      "model": {"type": "BPE", "vocab": {"th": 256}, "merges": ["t h"]}})");
    for (int byte = 0; byte < 256; ++byte) {
      tokenizer["model"]["vocab"][to_printable(std::string(1, static_cast<char>(byte)))] = byte;
    }
    for (const auto& [id, text] : {std::pair{kBos, "<s>"}, {kEos, "</s>"}}) {
      tokenizer["added_tokens"].push_back({{"id", id},
                                           {"content", text},
                                           {"special", true},
                                           {"normalized", false},
                                           {"single_word", false},
                                           {"lstrip", false},
                                           {"rstrip", false}});
    }
    write_json(folder / "tokenizer.json", tokenizer);
    write_json(folder / "tokenizer_config.json",
               {{"bos_token", "<s>"},
                {"eos_token", "</s>"},
                {"chat_template",
                 "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
                 "{% if add_generation_prompt %}<s>assistant:{% endif %}"}});
  }
};

}  // namespace bitmill
