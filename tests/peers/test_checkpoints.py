"""Conversion against llama.cpp's converter, and the hub cache against `huggingface_hub`."""

import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import scan_cache_dir, snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from programs import LLAMA_SOURCE, REAL_MODEL, bitmill, bitmill_json, llama, run

GPT2 = "openai-community/gpt2"
FILES = ["config.json", "generation_config.json", "*token*.json", "model.safetensors"]


def snapshot(name):
    return Path(snapshot_download(name, allow_patterns=FILES))


def without_masks(folder, copy):
    """llama.cpp's converter stops at GPT-2's attention masks."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(folder / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not name.endswith(".attn.bias")}
    save_file(kept, copy / "model.safetensors")
    return copy


@pytest.mark.parametrize("name", [REAL_MODEL, GPT2])
def test_our_gguf_is_the_converters(name, tmp_path):
    source = without_masks(snapshot(name), tmp_path / "source")
    options = ["--outfile", tmp_path / "theirs.gguf", "--outtype", "f16"]
    run(sys.executable, LLAMA_SOURCE / "convert_hf_to_gguf.py", source, *options)
    bitmill("convert", name, "-o", tmp_path / "ours.gguf", "--to", "F16")
    ours, theirs = (gguf.GGUFReader(tmp_path / f"{who}.gguf") for who in ("ours", "theirs"))

    our_tensors = {tensor.name: tensor for tensor in ours.tensors}
    assert our_tensors.keys() == {tensor.name for tensor in theirs.tensors}
    for tensor in theirs.tensors:
        assert our_tensors[tensor.name].tensor_type == tensor.tensor_type, tensor.name
        assert np.array_equal(our_tensors[tensor.name].data, tensor.data), tensor.name

    prefix = theirs.fields["general.architecture"].contents()
    needed = (prefix, "general.architecture", "general.file_type", "general.quantization_version")
    for key, field in theirs.fields.items():
        if key.startswith(needed):
            assert ours.fields[key].types == field.types, key
            assert ours.fields[key].contents() == field.contents(), key


def test_transformers_loads_a_quantized_gguf_that_we_export(tmp_path):
    bitmill("convert", REAL_MODEL, "-o", tmp_path / "wide.gguf", "--to", "BF16")
    llama("quantize", tmp_path / "wide.gguf", tmp_path / "narrow.gguf", "Q8_0")
    bitmill("convert", tmp_path / "narrow.gguf", "-o", tmp_path / "exported", "--to", "BF16")

    def reply_odds(folder):
        chat = [{"role": "user", "content": "Name the capital of France."}]
        tokenizer = AutoTokenizer.from_pretrained(folder)
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model(**inputs).logits[0, -1].softmax(0)

    difference = reply_odds(tmp_path / "exported") - reply_odds(snapshot(REAL_MODEL))
    assert difference.abs().max() < 0.05


def test_we_use_the_cache_that_python_filled(monkeypatch):
    expected = AutoTokenizer.from_pretrained(snapshot(REAL_MODEL)).encode("Hello there")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert bitmill_json("tokenize", REAL_MODEL, "Hello there")["ids"] == expected


def test_python_uses_the_cache_that_we_filled(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    ids = bitmill_json("tokenize", REAL_MODEL, "Hello there")["ids"]
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL, cache_dir=tmp_path, local_files_only=True)
    assert tokenizer.encode("Hello there") == ids

    cache = scan_cache_dir(tmp_path)
    assert not cache.warnings
    (repository,) = cache.repos
    for file in repository.refs["main"].files:
        assert file.file_name != "model.safetensors"
        assert file.blob_path.name == (snapshot(REAL_MODEL) / file.file_name).resolve().name
