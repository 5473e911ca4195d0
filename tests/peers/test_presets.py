"""Every preset that bitmill lists, against llama-quantize's mix and in llama.cpp's runtimes."""

import re

import pytest

from programs import bitmill, bitmill_json, listed_presets, llama, llama_scores, our_scores
from tiny_models import make_tiny_model

pytestmark = pytest.mark.parametrize("preset", listed_presets())

# The rules go by sixteenths and eighths of the layers, the heads for each KV head, and the rows.
SHAPES = {
    "shared-heads": {"num_hidden_layers": 16, "num_key_value_heads": 1},
    "tied": {"num_hidden_layers": 8, "tie_word_embeddings": True},
    "narrow": {"num_hidden_layers": 8, "hidden_size": 96, "num_key_value_heads": 2},
    "fused": {"model_type": "gpt2", "num_hidden_layers": 8, "n_inner": 256},
}
NEWER_THAN_OLD_BUILD = {"Q2_0"}
NOT_IN_LLAMA_QUANTIZE = {"MXFP4", "NVFP4"}


@pytest.fixture(scope="module", params=SHAPES)
def shaped(request, tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp(request.param), **SHAPES[request.param])


def stock_types(dry_run_log):
    lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+), size = [^(\n]*(?:\((\w+)\))?", dry_run_log)
    return {name: (new or old).upper() for name, old, new in lines}


def our_types(model, preset, path, *options):
    bitmill("quantize", model, "-o", path, "--to", preset, "--mix", "stock", "--no-check", *options)
    return {tensor["name"]: tensor["type"] for tensor in bitmill_json("inspect", path)["tensors"]}


def test_types_are_those_of_llama_quantize(preset, shaped, tmp_path):
    if preset in NOT_IN_LLAMA_QUANTIZE:
        pytest.skip("llama-quantize has no such preset")
    if preset == "Q1_0" and "narrow" in shaped.gguf.parent.name:
        pytest.skip("llama-quantize refuses rows that this type does not divide")
    imatrix = ["--imatrix", shaped.imatrix]
    log = llama("quantize", *imatrix, "--dry-run", shaped.gguf, preset).stderr
    assert our_types(shaped.gguf, preset, tmp_path / "a.gguf", *imatrix) == stock_types(log)

    log = llama("quantize", "--dry-run", shaped.gguf, preset).stderr
    # Where llama-quantize would give up we calibrate, which is the case above.
    if "will require an imatrix" not in log:
        ours = our_types(shaped.gguf, preset, tmp_path / "b.gguf", "--effort", "none")
        assert ours == stock_types(log)


def test_llama_cpp_runs_the_file_as_we_do(preset, tiny, llama_build, tmp_path):
    if llama_build == "old" and preset in NEWER_THAN_OLD_BUILD:
        pytest.skip("the type is newer than this build")
    path = tmp_path / "quantized.gguf"
    our_types(tiny.gguf, preset, path, "--imatrix", tiny.imatrix)
    theirs = llama_scores(path, 128, 4, build=llama_build)
    # The programs round activations differently, which alone is worth up to 1% here.
    assert our_scores(path, 128, 4)["perplexity"] == pytest.approx(theirs["perplexity"], rel=0.025)
