"""The ways in which models are saved, each written by the package that people use for it."""

import io
import json

import pytest
import sentencepiece
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from programs import EVALUATION_TEXT, bitmill, bitmill_json, llama
from tiny_models import (
    SIZES,
    assert_same_logits,
    byte_tokenizer,
    converted,
    randomize,
    save_model,
    save_tokenizer,
)


def fp8_blocks(name, weight):
    scales = torch.rand(-(-weight.shape[0] // 128), -(-weight.shape[1] // 128)) / 500 + 0.001
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    spread = spread[: weight.shape[0], : weight.shape[1]]
    values = (weight / spread).to(torch.float8_e4m3fn)
    return {name: values, f"{name}_scale_inv": scales}, values.float() * spread


def fp8_rows(name, weight):
    scales = (weight.abs().amax(1, keepdim=True) / 448).bfloat16()
    values = (weight / scales).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {name: values, f"{name}_scale": scales}, values.float() * scales.float()


def fp8_whole(name, weight):
    scale = weight.abs().max() / 57344
    values = (weight / scale).to(torch.float8_e5m2)
    stored = {name: values, f"{name}_scale": scale}
    return stored | {name.replace("weight", "input_scale"): torch.ones(1)}, values.float() * scale


def mxfp4_blocks(name, weight):
    blocks = torch.randint(256, (weight.shape[0], weight.shape[1] // 32, 16), dtype=torch.uint8)
    scales = torch.randint(118, 123, blocks.shape[:-1], dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, decoded


def mxfp4_packed(name, weight):
    stored, decoded = mxfp4_blocks(name, weight)
    blocks, scales = stored.values()
    return {f"{name}_packed": blocks.flatten(1), f"{name}_scale": scales}, decoded


SCHEMES = {
    fp8_blocks: {"quant_method": "fp8", "weight_block_size": [128, 128]},
    fp8_rows: {"quant_method": "compressed-tensors", "format": "float-quantized"},
    fp8_whole: {"quant_method": "fp8"},
    mxfp4_blocks: {"quant_method": "mxfp4"},
    mxfp4_packed: {"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"},
}


@pytest.mark.parametrize("encode", SCHEMES)
def test_small_floats_give_the_values_that_torch_decodes(encode, tmp_path):
    # 128 does not divide this width, so the last blocks are short.
    save_model(tmp_path / "hf", intermediate_size=192)
    stored = load_file(tmp_path / "hf/model.safetensors")
    expected = dict(stored)
    for name in [name for name in stored if name.endswith("proj.weight")]:
        parts, expected[name] = encode(name, stored.pop(name))
        stored |= parts
    save_file(stored, tmp_path / "small.safetensors")
    (tmp_path / "small.safetensors").replace(tmp_path / "hf/model.safetensors")
    config = json.loads((tmp_path / "hf/config.json").read_text())
    config["quantization_config"] = SCHEMES[encode]
    (tmp_path / "hf/config.json").write_text(json.dumps(config))
    bitmill("convert", tmp_path / "hf", "-o", tmp_path / "out", "--to", "F32")
    actual = load_file(tmp_path / "out/model.safetensors")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
MULTIMODAL = {
    "llava": ({"model_type": "llama"}, VISION | {"model_type": "clip_vision_model"}),
    "mistral3": ({"model_type": "mistral", "num_key_value_heads": 2}, VISION),
    "gemma3": ({"head_dim": 32, "query_pre_attn_scalar": 32}, VISION),
    "qwen3_5": (
        {"full_attention_interval": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 1},
        {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 256,
        },
    ),
}


@pytest.mark.parametrize("kind", MULTIMODAL)
def test_the_text_model_of_a_multimodal_one(kind, tmp_path):
    text, vision = MULTIMODAL[kind]
    text = SIZES | {"vocab_size": 264, "pad_token_id": None} | text
    config = AutoConfig.for_model(kind, text_config=text, vision_config=dict(vision))
    model = AutoModelForImageTextToText.from_config(config).eval()
    randomize(model)
    model.save_pretrained(tmp_path / "hf")
    save_tokenizer(byte_tokenizer(), tmp_path / "hf")
    assert_same_logits(converted(tmp_path / "hf", tmp_path / "out"), model)
    assert "Left out: " in bitmill("inspect", tmp_path / "hf").stderr


def save_sentence_piece(folder, **settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(EVALUATION_TEXT.read_text().splitlines()),
        model_writer=model,
        **{"vocab_size": 600, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2}
        | {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
        | settings,
    )
    save_model(folder, hidden_size=32, vocab_size=608, bos_token_id=1, eos_token_id=2)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


LIKE_GEMMA = {"add_dummy_prefix": False, "user_defined_symbols": ["<b>", "\n\n", "▁▁▁"]}


@pytest.mark.parametrize("settings", [{}, LIKE_GEMMA], ids=["llama", "gemma"])
def test_tokenizer_model_gives_the_ids_of_sentencepiece(settings, tmp_path):
    tokenizer = save_sentence_piece(tmp_path / "hf", **settings)
    (tmp_path / "hf/added_tokens.json").write_text('{"<|im_end|>": 600}')
    text = EVALUATION_TEXT.read_text()[:6000] + "<b>日本語 🦙 café 1234567."
    (tmp_path / "text").write_text(text)
    bitmill("convert", tmp_path / "hf", "-o", tmp_path / "model.gguf", "--to", "F16")
    expected = tokenizer.encode(text, add_bos=True)
    for source in ("hf", "model.gguf"):
        assert bitmill_json("tokenize", tmp_path / source, text)["ids"] == expected
        assert bitmill_json("tokenize", tmp_path / source, "<|im_end|>")["ids"] == [1, 600]
    options = ["-f", tmp_path / "text", "--ids", "--no-escape", "--log-disable"]
    assert json.loads(llama("tokenize", "-m", tmp_path / "model.gguf", *options).stdout) == expected


@pytest.mark.parametrize(
    "settings", [{"model_type": "unigram"}, {"normalization_rule_name": "nmt_nfkc"}], ids=str
)
def test_a_tokenizer_model_that_would_give_other_ids_is_refused(settings, tmp_path):
    save_sentence_piece(tmp_path / "hf", **settings)
    assert "tokenizer.model: " in bitmill("tokenize", tmp_path / "hf", "text", status=1).stderr
