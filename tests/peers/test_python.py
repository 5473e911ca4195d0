"""The Python package, as the wheel installs it."""

import json
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import gguf
import numpy as np
import pytest

import bitmill
from programs import CALIBRATION_TEXT, bitmill_json, run
from programs import bitmill as command

TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}[assistant]"
CHAT = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
MODEL = "random:tiny"


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    path = tmp_path_factory.mktemp("chatty") / "model.gguf"
    bitmill.convert(MODEL, "F16", path, override_kv={"tokenizer.chat_template": f"str:{TEMPLATE}"})
    return path


def test_a_job_gives_the_command_lines_bytes_and_results(tmp_path):
    ours = bitmill.quantize(
        MODEL, to="q3_k_m", tokens=2048, output=tmp_path / "a.gguf", tensor_type={"ffn_up": "Q8_0"}
    )
    words = ["--to", "q3_k_m", "--tokens", 2048, "--tensor-type", "ffn_up=Q8_0"]
    theirs = bitmill_json("quantize", MODEL, *words, "-o", tmp_path / "b.gguf")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    assert {key for key in theirs if ours[key] != theirs[key]} == {"output", "recipe", "seconds"}
    made = ours["output"]
    assert bitmill.inspect(made) == bitmill_json("inspect", made)
    assert bitmill.evaluate([made], against=MODEL) == [
        bitmill_json("eval", made, "--against", MODEL)
    ]
    assert (
        bitmill.tokenize(made, "-- the")
        == bitmill_json("tokenize", made, "--file", "/dev/stdin", stdin="-- the")["ids"]
    )


@pytest.mark.parametrize(
    ("name", "kinds", "positional"),
    [
        ("quantize", ["Quantize"], {"to"}),
        ("convert", ["Convert"], {"to", "output"}),
        ("eval", ["Evaluate"], set()),
        ("imatrix", ["Imatrix"], {"output"}),
        ("bench", ["Bench"], set()),
        ("run", ["Templated", "Generate"], {"prompt", "file", "temp"}),
    ],
)
def test_the_typed_options_are_the_command_lines(name, kinds, positional):
    flags = {word[2:].replace("-", "_") for word in command("--complete", name).stdout.split()}
    typed = {
        k: v for kind in kinds for k, v in getattr(bitmill.options, kind).__annotations__.items()
    }
    assert typed.keys() - {"progress"} == flags - positional - {"help", "json"}
    assert {key for key, kind in typed.items() if kind is bool} <= bitmill._words.SWITCHES


def test_calibration_takes_texts_and_chats(chatty, tmp_path):
    def importance(calibration):
        bitmill.imatrix(chatty, tmp_path / "i.gguf", calibration=calibration, force=True)
        return np.concatenate(
            [t.data.ravel() for t in gguf.GGUFReader(tmp_path / "i.gguf").tensors]
        )

    def of_file(text):
        (tmp_path / "text.txt").write_text(text)
        return importance(tmp_path / "text.txt")

    texts = CALIBRATION_TEXT.read_text()[:900].split("\n\n")
    assert np.array_equal(importance(iter(texts)), of_file("\n\n".join(texts)))
    rendered = of_file("[user]Why?\n[assistant]Because.\n[assistant]")
    for form in (CHAT, [CHAT], [{"messages": CHAT, "id": 1}]):
        assert np.array_equal(importance(form), rendered)
    with pytest.raises(bitmill.UsageError, match="pathlib.Path"):
        importance([str(CALIBRATION_TEXT)])


def test_a_loaded_model_answers_as_run_does(chatty):
    model = bitmill.load(chatty)
    expected = bitmill_json("run", chatty, "-p", "Why?", "--seed", 3, "-n", 20)
    for prompt in ("Why?", CHAT[:1]):
        reply = model.generate(prompt, seed=3, max_tokens=20)
        assert (reply, reply.ids, reply.end) == (expected["text"], expected["ids"], expected["end"])
    assert reply.prompt_tokens == 1
    endless = model.stream("Why?", seed=3)
    assert next(endless)
    endless.close()
    assert "".join(model.stream("Why?", seed=3, max_tokens=20)) == expected["text"]


def test_faults_are_exceptions(tmp_path):
    with pytest.raises(bitmill.Error, match="did you mean Q4_K_M"):
        bitmill.quantize(MODEL, to="Q4KM")
    with pytest.raises(ValueError, match="did you mean --effort"):
        bitmill.quantize(MODEL, efort="fast")
    with pytest.raises(bitmill.UsageError, match="forse"):
        bitmill.quantize(MODEL, forse=False)
    broken = tmp_path / os.fsdecode(b"caf\xe9.gguf")
    broken.write_text("not a model")
    with pytest.raises(bitmill.Error, match=r"caf.\.gguf"):
        bitmill.load(broken)


def test_ctrl_c_stops_a_job_while_other_threads_run(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    tasks, pressed = [], []

    def press():
        while not tasks:
            time.sleep(0.01)
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    output = tmp_path / "large.gguf"
    with pytest.raises(KeyboardInterrupt):
        bitmill.quantize(
            "random:llama-3.2-1b",
            effort="fast",
            output=output,
            progress=lambda *told: tasks.append(told),
        )
    assert time.monotonic() - pressed[0] < 15  # The job would take minutes.
    assert not output.exists()
    assert bitmill.inspect(MODEL)["weights"] > 0


def test_a_notebook_sees_progress_and_a_pipe_does_not(monkeypatch, capsys):
    bitmill.evaluate(MODEL)
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    bitmill.evaluate(MODEL)
    assert re.search(r"0%.*done in", capsys.readouterr().err, re.DOTALL)


def perplexity(threads):
    return bitmill.evaluate(MODEL, threads=threads)["perplexity"]


def test_a_forked_process_can_go_on():
    expected = perplexity(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(perplexity, [3]).get(60) == expected


@pytest.mark.parametrize("name", list(bitmill.blocks.types()))
def test_arrays_round_into_blocks_that_gguf_reads(name):
    values = np.random.default_rng(1).normal(size=(3, 50, 512)).astype(np.float32)
    blocks = bitmill.blocks.quantize(values, name)
    back = bitmill.blocks.dequantize(blocks, name)
    bits = 8 * blocks.size / values.size
    assert np.mean((back - values) ** 2) < max(8 * 4.0**-bits, 1e-4) or bits < 2.3
    assert np.corrcoef(back.ravel(), values.ravel())[0, 1] > 0.7
    if name not in ("Q1_0", "Q2_0"):  # Which that package cannot read.
        assert np.array_equal(back, gguf.dequantize(blocks, gguf.GGMLQuantizationType[name]))


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
def test_plain_types_lose_no_more_than_the_gguf_package_s(name):
    values = np.random.default_rng(2).standard_t(4, size=(301, 288)).astype(np.float32)
    kind = gguf.GGMLQuantizationType[name]
    ours, theirs = (
        np.mean((gguf.dequantize(blocks, kind) - values) ** 2)
        for blocks in (bitmill.blocks.quantize(values, name), gguf.quantize(values, kind))
    )
    assert ours < 1.002 * theirs
    values[300, 7] = np.inf
    with pytest.raises(bitmill.UsageError, match="value 86407 is inf"):
        bitmill.blocks.quantize(values, name)


def test_arrays_of_any_layout_and_bad_ones():
    values = np.random.default_rng(1).normal(size=(256, 8)).T
    blocks = bitmill.blocks.quantize(values, "q4_k")
    assert np.array_equal(blocks, bitmill.blocks.quantize(values.astype("f4", order="C"), "Q4_K"))
    importance = np.where(np.arange(256) % 16 == 0, 100, 1)
    errors = [
        bitmill.blocks.dequantize(b, "Q4_K") - values
        for b in (bitmill.blocks.quantize(values, "Q4_K", importance), blocks)
    ]
    assert np.sum(errors[0] ** 2 * importance) < np.sum(errors[1] ** 2 * importance)
    for bad, cause in ((values[:, 1:], "256 divides"), (values * np.nan, "cannot hold")):
        with pytest.raises(bitmill.UsageError, match=cause):
            bitmill.blocks.quantize(bad, "Q4_K")


def test_the_package_has_the_command_and_its_own_libraries():
    assert json.loads(run(sys.executable, "-m", "bitmill", "inspect", MODEL, "--json").stdout)[
        "bytes"
    ]
    assert (
        run(sys.executable, "-m", "bitmill", "--version").stdout.split()[1] == bitmill.__version__
    )
    run(sys.executable, "-m", "bitmill", "--bogus", status=2)
    module = Path(bitmill._core.__file__)
    found = re.findall(r"=> (\S+)", run("ldd", module).stdout)
    outside = {Path(path).name.split(".so")[0] for path in found if "bitmill.libs" not in path}
    # Those that every manylinux system has.
    assert outside <= {
        "libc",
        "libdl",
        "libgcc_s",
        "libm",
        "libpthread",
        "libresolv",
        "librt",
        "libstdc++",
        "libz",
    }
