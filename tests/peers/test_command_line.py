"""What scripts rely on: exit statuses, the JSON documents, and errors that name their cause."""

import json
import re
import shutil

import pytest

from programs import EVALUATION_TEXT, bitmill, bitmill_json
from tiny_models import byte_tokenizer

COMMANDS = ["quantize", "convert", "eval", "run", "bench", "inspect", "imatrix", "tokenize"]
# Beside the model.
REQUIRED = {"convert": ["-o", "out.gguf", "--to", "F16"], "imatrix": ["-o", "out.gguf"]}
FAILURE, USAGE = 1, 2


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert re.search(rf"^ +{command} +\w", bitmill("--help").stdout, re.MULTILINE)
    text = bitmill(command, "--help").stdout
    for word in ("MODEL", "--threads", "--device", "--revision", "--json"):
        assert word in text


def test_version():
    assert re.fullmatch(r"bitmill \d+\.\d+\.\d+\n", bitmill("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "quantize"),
        (["quantize"], "MODEL"),
        (["quantize", "m", "--colour"], "--colour"),
        (["quantize", "m", "--effort", "heroic"], "heroic"),
        (["quantize", "m", "--threads", "-1"], "--threads"),
        (["convert", "m", "--to", "F16"], "--output"),
        (["eval", "m", "--max-kl", "1"], "--against"),
    ],
)
def test_wrong_usage(arguments, named):
    result = bitmill(*arguments, status=USAGE)
    assert named in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("fault", ["missing", "cut short", "not a model"])
def test_a_bad_model_is_named(command, fault, tiny, tmp_path):
    contents = {"cut short": tiny.gguf.read_bytes()[:1000], "not a model": b"<html>Not found"}
    if fault in contents:
        (tmp_path / "bad.gguf").write_bytes(contents[fault])
    arguments = [command, tmp_path / "bad.gguf", *REQUIRED.get(command, [])]
    result = bitmill(*arguments, status=FAILURE, cwd=tmp_path)
    assert "bad.gguf" in result.stderr
    assert result.stdout == ""
    assert {path.name for path in tmp_path.iterdir()} <= {"bad.gguf"}


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("quantize", "--calibration"),
        ("quantize", "--imatrix"),
        ("quantize", "--chat-template"),
        ("eval", "--text"),
        ("run", "--file"),
        ("tokenize", "--file"),
    ],
)
def test_a_missing_file_is_named(command, option, tiny, tmp_path):
    result = bitmill(command, tiny.gguf, option, "absent.txt", status=FAILURE, cwd=tmp_path)
    assert "absent.txt" in result.stderr
    assert not any(tmp_path.iterdir())


def test_a_pointer_in_place_of_the_weights_is_named(tiny, tmp_path):
    folder = shutil.copytree(tiny.folder, tmp_path / "model")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"
    (folder / "model.safetensors").write_text(pointer)
    message = bitmill("inspect", folder, status=FAILURE).stderr
    assert "model.safetensors" in message
    assert "LFS" in message


def test_an_unknown_target_lists_the_others(tiny):
    message = bitmill("quantize", tiny.gguf, "--to", "Q9_Z", status=FAILURE).stderr
    assert "Q9_Z" in message
    assert "Q4_K_M" in message


def test_quantize_names_its_output_and_keeps_it_safe(tiny, tmp_path):
    command = ["quantize", tiny.folder, "--to", "q4_k_m", "--effort", "none"]
    plan = bitmill_json(*command, "--dry-run", cwd=tmp_path)
    assert not any(tmp_path.iterdir())

    result = bitmill_json(*command, cwd=tmp_path)
    (output,) = tmp_path.iterdir()
    assert output.name == result["output"] == "tiny-Q4_K_M.gguf"
    assert output.stat().st_size == result["bytes"] == plan["bytes"]
    assert result["bits_per_weight"] == bitmill_json("inspect", output)["bits_per_weight"]
    assert 0 < result["kl"] < 0.5 < result["top1"] <= 1

    assert "--force" in bitmill(*command, status=FAILURE, cwd=tmp_path).stderr
    assert "bits per weight" in bitmill(*command, "--force", cwd=tmp_path).stdout


def test_eval_holds_several_models_to_a_limit(tiny, tmp_path):
    made = bitmill_json("quantize", tiny.gguf, "-o", tmp_path, "--to", "Q8_0,Q4_0", "--effort=none")
    fine, coarse = (file["output"] for file in made)
    options = ["--against", tiny.folder, "--text", EVALUATION_TEXT, "--chunks", 1]
    scores = bitmill_json("eval", fine, coarse, *options)
    assert scores[0]["kl"] < scores[1]["kl"]
    assert scores[0]["top1"] > scores[1]["top1"]

    limit = ["--max-kl", (scores[0]["kl"] + scores[1]["kl"]) / 2]
    assert bitmill_json("eval", fine, *options, *limit) == scores[0]
    result = bitmill("eval", coarse, *options, *limit, "--json", status=FAILURE)
    assert coarse in result.stderr
    assert json.loads(result.stdout) == scores[1]


def test_bench_has_the_fields_of_llama_bench(tiny):
    tests = bitmill_json("bench", tiny.gguf, "-p", "16,8", "-n", 4, "-r", 1)
    assert [(test["n_prompt"], test["n_gen"]) for test in tests] == [(16, 0), (8, 0), (0, 4)]
    assert all(test["avg_ts"] > 0 for test in tests)


def test_run_repeats_itself_for_one_seed(tiny):
    def ids(seed):
        return bitmill_json("run", tiny.gguf, "-p", "Hello", "-n", 12, "--seed", seed)["ids"]

    assert ids(1) == ids(1) != ids(2)


def test_tokenize_reads_standard_input(tiny):
    output = bitmill("tokenize", tiny.gguf, stdin="the text").stdout
    assert [int(word) for word in output.split()] == byte_tokenizer().encode("the text").ids
