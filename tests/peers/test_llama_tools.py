"""The stand-ins for llama-quantize, llama-imatrix and llama-perplexity, beside the originals."""

import os
import re
import signal
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader, GGUFWriter, dequantize

from programs import CALIBRATION_TEXT, EVALUATION_TEXT, bitmill, bitmill_json, llama, run
from tiny_models import make_tiny_model

NUMBER = r"-?\d+(?:\.\d+)?"
CUT = ["-c", 64, "-b", 64, "--chunks", 5]
EXPERTS = 3


def ours(tool, *arguments, **options):
    return bitmill(f"llama-{tool}", *arguments, **options)


def until_complete(tool, *arguments, last):
    """llama.cpp does not wait for its logging thread, so a short run may lose its last lines."""
    for _ in range(30):
        result = llama(tool, *arguments)
        if last in result.stdout + result.stderr:
            return result
    raise AssertionError(f"llama-{tool} never printed {last}")


def tensors(path):
    return {tensor.name: tensor for tensor in GGUFReader(path).tensors}


def types(path):
    return {name: tensor.tensor_type.name for name, tensor in tensors(path).items()}


def keys(path):
    fields = GGUFReader(path).fields.items()
    return {name: (field.types, field.contents()) for name, field in fields}


def numbers(text):
    return [float(number) for number in re.findall(NUMBER, text)]


def final_estimate(text):
    return numbers(re.search(r"Final estimate: PPL = \d+\.\d{4} \+/- \d+\.\d{5}\n", text)[0])


def refusal(tool, *arguments, **options):
    return ours(tool, *arguments, status=1, **options).stderr


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """It also wants a start token, which overwrites the first of each chunk."""
    model = make_tiny_model(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)
    copy = model.gguf.with_name("with-start.gguf")
    key = "tokenizer.ggml.add_bos_token=bool:true"
    ours("quantize", "--override-kv", key, model.gguf, copy, "COPY")
    model.gguf = copy
    return model


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """An architecture that bitmill cannot run, and an imatrix that gives each expert a quarter."""
    folder = tmp_path_factory.mktemp("mixture")
    random = np.random.default_rng(0)
    model = GGUFWriter(folder / "model.gguf", "olmoe")
    model.add_block_count(1)
    model.add_context_length(64)
    model.add_embedding_length(256)
    model.add_feed_forward_length(256)
    model.add_head_count(4)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_expert_count(EXPERTS)
    model.add_expert_used_count(2)
    imatrix = GGUFWriter(folder / "imatrix.gguf", "imatrix")
    imatrix.add_array("imatrix.datasets", ["C:\\Users\\someone\\text.txt"])
    imatrix.add_uint32("imatrix.chunk_count", 1)
    imatrix.add_uint32("imatrix.chunk_size", 64)
    shapes = {
        "token_embd": (40, 256),
        "blk.0.attn_v": (256, 256),
        "blk.0.ffn_gate_inp": (EXPERTS, 256),
        "blk.0.ffn_down_exps": (EXPERTS, 100, 256),
    }
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.05, shape).astype(np.float16))
    sums = np.where(np.arange(256) % 4 == np.arange(EXPERTS)[:, None], 1000, 1).astype(np.float32)
    for name, rows in {"attn_v": sums[:1], "ffn_down_exps": sums}.items():
        imatrix.add_tensor(f"blk.0.{name}.weight.in_sum2", rows)
        imatrix.add_tensor(f"blk.0.{name}.weight.counts", np.ones((len(rows), 1), np.float32))
    for writer in (model, imatrix):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return folder / "model.gguf", folder / "imatrix.gguf"


@pytest.mark.parametrize("tool", ["quantize", "imatrix", "perplexity"])
def test_a_link_starts_the_tool(tool, tmp_path):
    link = tmp_path / f"llama-{tool}"
    link.symlink_to(Path(os.environ["BITMILL"]).resolve())
    assert run(link, "--help").stdout == ours(tool, "--help").stdout
    assert link.name in bitmill("--help").stdout


@pytest.mark.parametrize(
    "line",
    [
        "quantize --colour m Q4_0",
        "quantize --output-tensor-type q9 m Q4_0",
        "quantize --prune-layers 1,x m Q4_0",
        "imatrix --show-statistics",
        "imatrix --save-frequency 10",
        "imatrix --output-format json",
        "perplexity --hellaswag",
        "perplexity --lora adapter.gguf",
        "perplexity --ppl-stride 32",
        "perplexity -ctk q8_0",
        "perplexity -c 0",
        "perplexity --chunks",
    ],
)
def test_a_flag_that_is_not_honoured_is_named(line):
    words = line.split()
    assert words[1] in refusal(*words)


@pytest.mark.parametrize("family", ["tiny", "tied"])
@pytest.mark.parametrize(
    "line",
    [
        "q3_k",
        "18 1",
        "COPY",
        "BF16",
        "--pure Q4_K_M",
        "--leave-output-tensor Q5_K_S",
        "--output-tensor-type q5_0 Q4_K_M",
        "--pure --output-tensor-type f16 Q4_K_M",
        "--output-tensor-type q8_0 --token-embedding-type Q4_1 --tensor-type d\\.w=q6_k Q4_0",
        "--tensor-type-file RULES --tensor-type no_such_tensor=q8_0 Q2_K",
        "--imatrix IMATRIX Q4_0",
        "--imatrix IMATRIX --include-weights attn_ --include-weights ffn_up Q3_K_L",
        "--imatrix IMATRIX --exclude-weights blk.1. Q3_K_L",
        "--override-kv general.name=str:a,b --override-kv general.file_type=int:7 Q4_1",
        "--prune-layers 0 Q8_0",
    ],
)
def test_quantize_gives_the_same_name_types_and_keys(line, family, request, tmp_path):
    model = request.getfixturevalue(family)
    (tmp_path / "rules").write_text("ATTN_Q=q8_0 attn_[qk]=Q5_1\nffn_up=q4_0\n")
    files = {"IMATRIX": model.imatrix, "RULES": tmp_path / "rules"}
    words = [files.get(word, word) for word in line.split()]
    flags = words[:-1] if line.startswith("-") else []
    made = []
    for tool in (llama, ours):
        folder = tmp_path / tool.__name__
        folder.mkdir()
        (folder / "in").symlink_to(model.gguf)
        tool("quantize", *flags, folder / "in", *words[len(flags) :])
        (output,) = folder.glob("*.gguf")
        made.append((output.name, types(output), keys(output)))
    assert made[0] == made[1]


def test_excluded_tensors_are_rounded_without_importance(tiny, tmp_path):
    given = ["--imatrix", tiny.imatrix]
    runs = {"none": [], "all": given, "some": [*given, "--exclude-weights", "ffn"]}
    for name, flags in runs.items():
        ours("quantize", *flags, tiny.gguf, tmp_path / name, "Q3_K_S")
    none, every, some = (tensors(tmp_path / name) for name in runs)
    for name, same, other in [("ffn_up", none, every), ("attn_q", every, none)]:
        data = some[f"blk.0.{name}.weight"].data
        assert np.array_equal(data, same[f"blk.0.{name}.weight"].data)
        assert not np.array_equal(data, other[f"blk.0.{name}.weight"].data)


def test_pruning_moves_the_later_layers_and_their_importance_up(tiny, tmp_path):
    given = ["--imatrix", tiny.imatrix]
    ours("quantize", *given, tiny.gguf, tmp_path / "whole", "Q6_K")
    ours("quantize", *given, "--prune-layers", 0, tiny.gguf, tmp_path / "pruned", "Q6_K")
    moved = tensors(tmp_path / "pruned")["blk.0.ffn_up.weight"].data
    assert np.array_equal(moved, tensors(tmp_path / "whole")["blk.1.ffn_up.weight"].data)
    assert "2 layers" in refusal("quantize", "--prune-layers", 2, tiny.gguf, tmp_path / "x", 7)


def test_requantizing_is_opt_in_and_drops_stale_keys(tiny, tmp_path):
    first, second = tmp_path / "first.gguf", tmp_path / "second.gguf"
    ours("quantize", "--imatrix", tiny.imatrix, tiny.gguf, first, "Q8_0")
    assert "--allow-requantize" in refusal("quantize", first, second, "Q4_0")
    assert list(tmp_path.iterdir()) == [first]
    second.write_text("replaced without being asked")
    result = ours("quantize", "--allow-requantize", first, second, "Q4_0")
    assert "quantized already" in result.stderr
    assert "quantize.imatrix.file" in keys(first)
    assert not any(key.startswith("quantize.") for key in keys(second))
    assert "own source" in refusal("quantize", "--allow-requantize", first, first, "Q4_0")


@pytest.mark.parametrize("most_tensors", [8, 100])
def test_keep_split(most_tensors, tiny, tmp_path):
    llama("gguf-split", "--split-max-tensors", most_tensors, tiny.gguf, tmp_path / "in")
    parts = sorted(tmp_path.iterdir())
    for tool in (llama, ours):
        tool("quantize", "--keep-split", parts[0], tmp_path / f"{tool.__name__}.gguf", "Q4_K_M")
    theirs, mine = sorted(tmp_path.glob("llama*")), sorted(tmp_path.glob("ours*"))
    assert [path.name[4:] for path in mine] == [path.name[5:] for path in theirs]
    assert [types(path) for path in mine] == [types(path) for path in theirs]
    llama("perplexity", "-m", mine[0], "-f", EVALUATION_TEXT, *CUT)

    before = [part.read_bytes() for part in parts]
    assert "own source" in refusal("quantize", "--keep-split", parts[0], tmp_path / "in", "Q4_0")
    assert "own source" in refusal("quantize", parts[0], parts[-1], "Q4_0")
    assert [part.read_bytes() for part in parts] == before


def test_dry_run_gives_the_same_sizes(tiny):
    before = set(tiny.gguf.parent.iterdir())
    logs = [tool("quantize", "--dry-run", tiny.gguf, "Q2_K_S").stderr for tool in (llama, ours)]
    theirs, mine = (re.findall(r"\w+: \w+ size  = .*BPW\)", log) for log in logs)
    assert len(mine) == 2
    assert mine == theirs
    assert set(tiny.gguf.parent.iterdir()) == before


def test_dry_run_foresees_several_targets(tiny, tmp_path):
    command = [
        "quantize",
        tiny.gguf,
        "--to",
        "Q3_K_M, Q8_0",
        "-o",
        tmp_path / "new",
        "--tokens=600",
    ]
    plans = bitmill_json(*command, "--dry-run")
    assert not any(tmp_path.iterdir())
    assert [plan["types_are_chosen"] for plan in plans] == [True, False]
    for plan, made in zip(plans, bitmill_json(*command, "--mix", "stock"), strict=True):
        assert {t["name"]: t["type"] for t in plan["tensors"]} == types(made["output"])
        assert (plan["bytes"], plan["roles"]) == (made["bytes"], made["roles"])
        assert 0 < plan["estimate"]["calibration_seconds"] < plan["estimate"]["seconds"] < 60
        assert 1e6 < plan["estimate"]["peak_memory_bytes"] < 2e9


def test_an_existing_output_is_reported_before_the_model_is_sought(tmp_path):
    (tmp_path / "absent-Q8_0.gguf").touch()
    command = ["quantize", tmp_path / "absent", "-o", tmp_path, "--to"]
    assert "already exists" in bitmill(*command, "Q4_0,Q8_0", status=1).stderr
    assert "empty item" in bitmill(*command, "Q4_0,", status=1).stderr
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_stopped_leaves_no_output_and_can_be_repeated(stop, tiny, tmp_path):
    output = tmp_path / "out.gguf"
    command = ["quantize", tiny.gguf, "-o", output]
    slow = [os.environ["BITMILL"], *command, "--effort=best"]
    # A job in a shell's background starts with SIGINT ignored, and would pass that on.
    with subprocess.Popen(slow, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)) as process:
        while process.poll() is None and not any(tmp_path.glob("out.gguf.partial/*")):
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode == -stop
    assert not output.exists()
    bitmill(*command, "--effort=none")
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("preset", ["Q2_K_S", "IQ2_XS"])
def test_importance_that_is_needed_is_made(preset, tiny, tmp_path):
    def made(*options, targets=preset):
        return bitmill_json(
            "quantize",
            tiny.gguf,
            "--to",
            targets,
            "-o",
            tmp_path,
            "--force",
            "--no-check",
            *options,
        )

    def weights(path):
        return {name: tensor.data.tobytes() for name, tensor in tensors(path).items()}

    fast = weights(made("--effort=fast")["output"])
    ours("quantize", tiny.gguf, tmp_path / "adapted", preset)
    assert weights(tmp_path / "adapted") == fast
    needy, plain = made("--effort=none", targets=f"{preset},Q4_0")
    assert weights(needy["output"]) == fast
    assert plain["calibration_tokens"] == 0
    assert made("--method=rtn")["calibration_tokens"] == 0

    given = ["--imatrix", tiny.imatrix]
    assert "calibrates" not in ours("quantize", *given, tiny.gguf, tmp_path / "all", preset).stderr
    ours("quantize", *given, "--exclude-weights", "ffn_up", tiny.gguf, tmp_path / "gap", preset)
    filled = tensors(tmp_path / "gap")
    for name, source in {"blk.0.ffn_up.weight": "adapted", "blk.0.attn_q.weight": "all"}.items():
        assert np.array_equal(filled[name].data, tensors(tmp_path / source)[name].data)


def test_an_architecture_that_we_cannot_run(mixture, tmp_path):
    model, imatrix = mixture
    output = tmp_path / "ours.gguf"
    command = ["quantize", model, "-o", output, "--force", "--to"]
    assert "--effort none" in bitmill(*command, "Q4_K_M", status=1).stderr
    assert "--imatrix" in bitmill(*command, "Q2_K_S", "--effort=none", status=1).stderr
    assert "not checked" in bitmill(*command, "Q4_K_M", "--effort=none").stderr
    llama("quantize", model, tmp_path / "theirs", "Q4_K_M")
    assert types(output) == types(tmp_path / "theirs")

    bitmill(*command, "Q2_K_S", "--imatrix", imatrix)
    assert keys(output)["quantize.imatrix.dataset"][1] == "text.txt"
    original, rounded = (tensors(path)["blk.0.ffn_down_exps.weight"] for path in (model, output))
    errors = (dequantize(rounded.data, GGMLQuantizationType.Q2_K) - original.data) ** 2
    by_quarter = errors.reshape(EXPERTS, -1, 4).mean(axis=1)
    assert list(by_quarter.argmin(axis=1)) == list(range(EXPERTS))


@pytest.mark.parametrize("family", ["tiny", "tied"])
@pytest.mark.parametrize("line", ["", "--process-output --chunk 2 --parse-special -ngl 99 -fa on"])
def test_imatrix_is_the_same(line, family, request, tmp_path):
    text = tmp_path / "text.txt"
    text.write_bytes(CALIBRATION_TEXT.read_bytes().replace(b"\n\n", b"</s>\r\n"))
    flags = ["-m", request.getfixturevalue(family).gguf, "-f", text, *CUT, *line.split(), "-o"]
    theirs = until_complete("imatrix", *flags, tmp_path / "theirs.dat", last="Final estimate")
    mine = ours("imatrix", *flags, tmp_path / "ours.dat")
    assert final_estimate(mine.stdout) == pytest.approx(final_estimate(theirs.stdout), rel=0.02)

    expected, found = tensors(tmp_path / "theirs.dat"), tensors(tmp_path / "ours.dat")
    # The rest are statistics that quantizing does not use.
    assert found.keys() == {name for name in expected if name.endswith((".in_sum2", ".counts"))}
    for name, tensor in found.items():
        error = np.linalg.norm(tensor.data - expected[name].data) / np.linalg.norm(tensor.data)
        # The first input depends on the tokens alone; the others have been through 8-bit layers.
        assert error < (1e-5 if name.startswith("blk.0.attn_q") else 0.04), name
    expected, found = keys(tmp_path / "theirs.dat"), keys(tmp_path / "ours.dat")
    assert found.pop("imatrix.datasets")[1] == ["text.txt"]
    assert found["imatrix.chunk_count"] == expected["imatrix.chunk_count"]
    assert found["imatrix.chunk_size"] == expected["imatrix.chunk_size"]


def test_a_long_text_from_a_pipe_adds_up_over_its_rounds(tiny, tmp_path):
    flags = ["-m", tiny.gguf, "-f", "/dev/stdin", "-c", 64, "-o"]
    logs = [
        ours("imatrix", *flags, tmp_path / str(chunks), stdin="word" * 16 * chunks).stdout
        for chunks in (1, 1030)
    ]
    assert final_estimate(logs[1])[0] == pytest.approx(final_estimate(logs[0])[0], rel=1e-3)
    one, many = tensors(tmp_path / "1"), tensors(tmp_path / "1030")
    for name, tensor in one.items():
        np.testing.assert_allclose(many[name].data, 1030 * tensor.data, rtol=0.01)


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_imatrix_merges_either_tool_s_files(form, tiny, tmp_path):
    flags = ["-m", tiny.gguf, "-f", CALIBRATION_TEXT, "--no-ppl", "--chunks", 2]
    first, second = tmp_path / "first.gguf", tmp_path / "second.gguf"
    assert "Final" not in ours("imatrix", *flags, "--output-format", form, "-o", first).stdout
    assert first.read_bytes().startswith(b"GGUF") == (form == "gguf")
    llama("imatrix", *flags, "--chunk", 2, "-o", second)
    inputs = ["--in-file", f"{first},{second}"]
    ours("imatrix", *inputs, cwd=tmp_path)
    llama("imatrix", "-m", tiny.gguf, *inputs, "-o", tmp_path / "theirs.gguf")
    expected, found = tensors(tmp_path / "theirs.gguf"), tensors(tmp_path / "imatrix.gguf")

    def means(file, name):
        return file[f"{name}.in_sum2"].data.ravel() / file[f"{name}.counts"].data.ravel()

    name = "blk.1.ffn_down.weight"
    np.testing.assert_allclose(means(found, name), means(expected, name), rtol=1e-5)
    llama("quantize", "--imatrix", tmp_path / "imatrix.gguf", tiny.gguf, tmp_path / "q", "Q2_K_S")


@pytest.mark.parametrize("layout", [0, 1])
def test_perplexity_prints_the_same(layout, tied):
    flags = ["-m", tied.gguf, "-f", EVALUATION_TEXT, *CUT, "--ppl-output-type", layout]
    theirs = until_complete("perplexity", *flags, last="Final estimate")
    mine = ours("perplexity", *flags, "--no-mmap", "-fa", "-t", -1, "--ubatch_size", 8)
    assert final_estimate(mine.stderr) == pytest.approx(final_estimate(theirs.stderr), rel=2e-3)
    after_its_eta = theirs.stdout.split("minutes")[-1]
    assert numbers(mine.stdout) == pytest.approx(numbers(after_its_eta), rel=2e-3)


@pytest.mark.parametrize("maker", [llama, ours])
def test_each_tool_reads_the_other_s_base_file(maker, tied, tmp_path):
    base = ["--kl-divergence-base", tmp_path / "base"]
    maker("perplexity", "-m", tied.gguf, "-f", EVALUATION_TEXT, *CUT, *base)
    # Floats run alike in both programs, where 8-bit activations would differ a little.
    ours("quantize", tied.gguf, tmp_path / "coarse", "Q3_K_S")
    ours("quantize", "--allow-requantize", tmp_path / "coarse", tmp_path / "widened", "F32")
    flags = ["-m", tmp_path / "widened", *CUT, *base, "--kl-divergence"]
    theirs = until_complete("perplexity", *flags, last="Same top p:").stdout
    theirs, mine = (
        text[text.index("chunk") :] for text in (theirs, ours("perplexity", *flags).stdout)
    )
    for expected, found in zip(theirs.strip().split("\n"), mine.strip().split("\n"), strict=True):
        assert re.sub(rf" *{NUMBER}", "", found) == re.sub(rf" *{NUMBER}", "", expected)
        # One token that changes places moves the agreement by more than this.
        count = -2 if found.count("±") == 5 or found.startswith("Same") else None
        assert numbers(found)[:count] == pytest.approx(
            numbers(expected)[:count], rel=0.03, abs=0.01
        )
    assert numbers(found) == pytest.approx(numbers(expected), abs=1.5)


def test_base_files_have_the_same_header_and_faults_are_named(tied, tmp_path):
    flags = ["-m", tied.gguf, "-f", EVALUATION_TEXT, *CUT, "--kl-divergence-base"]
    for tool in (llama, ours):
        tool("perplexity", *flags, tmp_path / tool.__name__)
    whole, theirs = (tmp_path / "ours").read_bytes(), (tmp_path / "llama").read_bytes()
    header = 20 + 4 * 64 * 5
    assert (len(whole), whole[:header]) == (len(theirs), theirs[:header])

    def patched(offset, number):
        return whole[:offset] + struct.pack("<i", number) + whole[offset + 4 :]

    for contents, cause in [
        (b"", "not a KL base file"),
        (whole[:-1], "4 of its 5 chunks"),
        (patched(16, 2**31 - 1), "truncated"),
        (patched(12, 263), "vocabulary"),
        (patched(24, -5), "not a token"),
    ]:
        (tmp_path / "bad").write_bytes(contents)
        assert cause in refusal("perplexity", *flags, tmp_path / "bad", "--kl-divergence")
