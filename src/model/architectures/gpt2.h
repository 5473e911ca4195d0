#pragma once

#include "model/architecture.h"

namespace bitmill::architectures {

inline Architecture gpt2() {
  using enum Extent;
  using enum Presence;
  using enum Arrangement;
  Architecture model;
  model.name = "gpt2";
  model.hf_models = {
      {"gpt2", "GPT2LMHeadModel",
       R"({"n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})"},
  };
  model.norm = NormKind::kLayer;
  model.feed_forward = FeedForward::kGelu;
  model.positions = Positions::kLearned;
  model.heads_fill_width = true;
  model.hf_keys = {.layers = "n_layer",
                   .width = "n_embd",
                   .ffn_width = "n_inner",
                   .heads = "n_head",
                   .kv_heads = "",
                   .head_size = "",
                   .context = "n_positions",
                   .norm_epsilon = "layer_norm_epsilon"};
  model.hf_fixed = R"({"activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
                       "scale_attn_weights": [true], "scale_attn_by_inverse_layer_idx": [false],
                       "add_cross_attention": [false]})";
  model.hf_prefix = "transformer.";
  model.hf_layer_prefix = "h.";
  model.hf_ignored = {".attn.bias", ".attn.masked_bias"};
  model.before_layers = {
      {"token_embd", "wte", kWidth, kVocabulary},
      {"position_embd", "wpe", kWidth, kContext},
  };
  model.each_layer = {
      {"attn_norm", "ln_1", kWidth, kNone, kRequired},
      {"attn_qkv", "attn.c_attn", kWidth, kQueriesKeysValues, kRequired, kTranspose},
      {"attn_output", "attn.c_proj", kQueries, kWidth, kRequired, kTranspose},
      {"ffn_norm", "ln_2", kWidth, kNone, kRequired},
      {"ffn_up", "mlp.c_fc", kWidth, kFfn, kRequired, kTranspose},
      {"ffn_down", "mlp.c_proj", kFfn, kWidth, kRequired, kTranspose},
  };
  model.after_layers = {{"output_norm", "ln_f", kWidth, kNone, kRequired}};
  return model;
}

}  // namespace bitmill::architectures
