"""Files with chosen types, --fold and --rotate, in llama.cpp's runtimes."""

import pytest

from programs import bitmill, bitmill_json, llama_scores
from tiny_models import save_model

SHAPES = {
    "narrow-tied": {"hidden_size": 192, "intermediate_size": 224, "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 64},
}
RESHAPING = (
    '{"version": 1, "target": "F32", "padding": true, "stream_rotation": true, "tensors": {}}'
)
BRIEF = ["--tokens", 256, "--ctx", 64]


@pytest.fixture(scope="module", params=SHAPES)
def original(request, tmp_path_factory):
    """The model, and the options with which llama-perplexity measures KL from it."""
    root = tmp_path_factory.mktemp(request.param)
    save_model(root / "model", **SHAPES[request.param])
    bitmill("convert", root / "model", "-o", root / "model.gguf", "--to", "F32")
    base = ["--kl-divergence-base", root / "logits"]
    llama_scores(root / "model.gguf", 128, 2, *base)
    return root / "model", [*base, "--kl-divergence"]


def test_every_runtime_gets_the_same_logits_after_folding(original, llama_build, tmp_path):
    model, against = original
    (tmp_path / "recipe.json").write_text(RESHAPING)
    options = ["--fold", "--recipe", tmp_path / "recipe.json", *BRIEF]
    made = bitmill_json("quantize", model, "-o", tmp_path / "out.gguf", *options)
    assert {"scaling", "stream rotation"} <= set(made["transforms"])
    assert llama_scores(made["output"], 128, 2, *against, build=llama_build)["kl"] < 1e-4


def test_llama_cpp_gets_the_same_logits_after_rotation(original, tmp_path):
    model, against = original
    done = bitmill("quantize", model, "-o", tmp_path / "out.gguf", "--to", "F32", "--rotate")
    assert "older runtimes run this file wrongly" in done.stdout
    assert llama_scores(tmp_path / "out.gguf", 128, 2, *against)["kl"] < 1e-4


def test_every_runtime_loads_the_types_chosen_for_a_size(original, llama_build, tmp_path):
    model, against = original
    options = ["--size", "0.5MB", "--fold", *BRIEF]
    made = bitmill_json("quantize", model, "-o", tmp_path / "out.gguf", *options)
    assert 450_000 < made["bytes"] <= 500_000
    theirs = llama_scores(made["output"], 128, 2, *against, build=llama_build)
    assert theirs["kl"] == pytest.approx(made["kl"], rel=0.5)
