"""A trained model from the hub, through bitmill and llama.cpp side by side."""

import gguf
import numpy as np
import pytest

from programs import (
    CALIBRATION_TEXT,
    REAL_MODEL,
    bitmill,
    bitmill_json,
    llama,
    llama_scores,
    our_scores,
)

CONTEXT, CHUNKS = 512, 4
CALIBRATION_CHUNKS = 2
# Asked plainly, so small a model may ramble on.
QUESTION = "What is the capital of France? Answer in one word."


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The original, each tool's imatrix, and what each makes with the other's."""
    root = tmp_path_factory.mktemp("real")
    names = ["original", "our_imatrix", "their_imatrix", "ours", "theirs"]
    files = {name: root / f"{name}.gguf" for name in names}
    bitmill("convert", REAL_MODEL, "-o", files["original"], "--to", "F16")

    text = ["--calibration", CALIBRATION_TEXT, "--tokens", CALIBRATION_CHUNKS * CONTEXT]
    bitmill("imatrix", REAL_MODEL, "-o", files["our_imatrix"], *text)
    text = ["-f", CALIBRATION_TEXT, "-c", CONTEXT, "--chunks", CALIBRATION_CHUNKS]
    llama("imatrix", "-m", files["original"], "-o", files["their_imatrix"], "--no-ppl", *text)

    options = ["--to", "Q4_0", "--imatrix", files["their_imatrix"]]
    bitmill("quantize", REAL_MODEL, "-o", files["ours"], *options)
    llama("quantize", "--imatrix", files["our_imatrix"], files["original"], files["theirs"], "Q4_0")
    return files


@pytest.fixture(scope="module")
def scores(files):
    """Our measure of our file, and of llama-quantize's."""
    return our_scores(files["ours"], CONTEXT, CHUNKS, files["theirs"], "--against", REAL_MODEL)


def test_scores_are_those_of_llama_perplexity(files, scores, tmp_path):
    base = ["--kl-divergence-base", tmp_path / "logits"]
    original = llama_scores(files["original"], CONTEXT, CHUNKS, *base)
    quantized = llama_scores(files["ours"], CONTEXT, CHUNKS, *base, "--kl-divergence")
    assert scores[0]["original_perplexity"] == pytest.approx(original["perplexity"], rel=0.005)
    assert scores[0]["perplexity"] == pytest.approx(quantized["perplexity"], rel=0.005)
    assert scores[0]["kl"] == pytest.approx(quantized["kl"], rel=0.05)


def test_each_tool_gains_from_the_other_imatrix(files, scores, tmp_path):
    plain = tmp_path / "plain.gguf"
    bitmill("quantize", REAL_MODEL, "-o", plain, "--to", "Q4_0", "--effort", "none", "--no-check")
    plain_kl = our_scores(plain, CONTEXT, CHUNKS, "--against", REAL_MODEL)["kl"]
    assert max(score["kl"] for score in scores) < 0.9 * plain_kl


def test_importance_is_that_of_llama_imatrix(files):
    ours = {tensor.name: tensor.data for tensor in gguf.GGUFReader(files["our_imatrix"]).tensors}
    theirs = gguf.GGUFReader(files["their_imatrix"]).tensors
    theirs = {tensor.name: tensor.data for tensor in theirs}
    sums = [name for name in theirs if name.endswith(".in_sum2")]
    assert len(sums) == 30 * 7
    for counts in (name.replace(".in_sum2", ".counts") for name in sums):
        assert ours[counts] == theirs[counts]
    # We calibrate on an 8-bit copy. Most tensors differ by 1%, and the worst attn_output by 15%.
    gaps = [np.abs(np.log(ours[name] / theirs[name])).mean() for name in sums]
    assert np.median(gaps) < 0.02
    assert max(gaps) < 0.3


def test_we_answer_and_stop(files):
    reply = bitmill_json("run", files["ours"], "-p", QUESTION, "--temperature", 0, "-n", 200)
    assert "Paris" in reply["text"]
    assert reply["end"] == "stop"


def test_llama_cpp_answers_and_stops(files, llama_build):
    options = ["-p", QUESTION, "--jinja", "--single-turn", "--temp", 0, "-n", 200, "-c", 512]
    output = llama("completion", "-m", files["ours"], *options, build=llama_build).stdout
    assert "Paris" in output
    assert "[end of text]" in output
