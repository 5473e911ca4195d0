"""LoRA adapters, saved and run by PEFT."""

import pytest
import torch
from peft import LoraConfig, get_peft_model

from programs import bitmill, bitmill_json
from tiny_models import assert_same_logits, byte_tokenizer, converted, save_model, save_tokenizer

TIED = {"tie_word_embeddings": True}
GEMMA3 = {"model_type": "gemma3_text", "head_dim": 32, "query_pre_attn_scalar": 32}
QWEN35 = {"model_type": "qwen3_5_text", "full_attention_interval": 2}
QWEN35 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
ADAPTERS = {
    "plain": ({}, {"target_modules": "all-linear"}),
    "rank-stabilized": ({}, {"use_rslora": True, "alpha_pattern": {"1.self_attn.q_proj": 3}}),
    "dora": ({}, {"use_dora": True, "rank_pattern": {"v_proj": 2}}),
    "whole-head": (TIED, {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "whole-embedding": (TIED, {"modules_to_save": ["embed_tokens"]}),
    "kept-tied": (TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "tied-pairs": (TIED, {"target_modules": ["embed_tokens", "lm_head"]}),
    "biases": ({"attention_bias": True}, {"bias": "all"}),
    "gemma3": (GEMMA3, {"target_modules": "all-linear", "modules_to_save": ["input_layernorm"]}),
    "qwen3.5": (QWEN35, {"target_modules": "all-linear"}),
    "gpt2": ({"model_type": "gpt2"}, {"target_modules": "all-linear", "fan_in_fan_out": True}),
}


@torch.no_grad()
def save_adapter(model, folder, **settings):
    adapted = get_peft_model(model, LoraConfig(r=4, lora_alpha=10, **settings)).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn_like(parameter)
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize("kind", ADAPTERS)
def test_adapters_merge_as_peft_runs_them(kind, tmp_path):
    model_settings, adapter_settings = ADAPTERS[kind]
    model = save_model(tmp_path / "base", **model_settings)
    adapted = save_adapter(model, tmp_path / "lora", **adapter_settings)
    bitmill("convert", tmp_path / "base", "-o", tmp_path / "base.gguf", "--to", "F32")
    for base in ("base", "base.gguf"):
        merged = converted(tmp_path / base, tmp_path / f"{base}-out", "--lora", tmp_path / "lora")
        assert_same_logits(merged, adapted)


def test_an_adapter_may_add_tokens(tmp_path):
    model = save_model(tmp_path / "base")
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens([f"<|new{i}|>" for i in range(9)])
    model.resize_token_embeddings(tokenizer.get_vocab_size(), mean_resizing=False)
    adapted = save_adapter(model, tmp_path / "lora", modules_to_save=["embed_tokens", "lm_head"])
    lora = ["--lora", tmp_path / "lora"]
    assert "own tokenizer" in bitmill("inspect", tmp_path / "base", *lora, status=1).stderr
    save_tokenizer(tokenizer, tmp_path / "lora")
    assert_same_logits(converted(tmp_path / "base", tmp_path / "out", *lora), adapted)
    ids = bitmill_json("tokenize", tmp_path / "base", "<|new8|>", *lora)["ids"]
    assert ids == [tokenizer.token_to_id("<|new8|>")]
