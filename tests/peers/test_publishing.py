"""Provenance, model cards, Modelfiles and the shell."""

import json
import os
from pathlib import Path

import gguf
import pytest
from huggingface_hub import ModelCard, snapshot_download
from safetensors import safe_open

from programs import CALIBRATION_TEXT, REAL_MODEL, bitmill, bitmill_json, run
from tiny_models import save_model


def test_a_hub_model_is_published_with_its_origin(tmp_path):
    also = ["--card", tmp_path / "README.md", "--modelfile", tmp_path / "ollama/Modelfile"]
    made = bitmill_json(
        "quantize", REAL_MODEL, "--to", "Q8_0", "--effort", "none", "-o", tmp_path / "m.gguf", *also
    )
    commit = Path(snapshot_download(REAL_MODEL, allow_patterns="config.json")).name
    stored = json.loads(gguf.GGUFReader(made["output"]).fields["bitmill.provenance"].contents())
    assert (stored["source"], stored["revision"], stored["target"]) == (REAL_MODEL, commit, "Q8_0")
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.base_model, card.data.base_model_relation) == (REAL_MODEL, "quantized")
    assert f"{made['kl']:.4f}" in card.text
    modelfile = (tmp_path / "ollama/Modelfile").read_text()
    assert modelfile.startswith('FROM "./../m.gguf"\nTEMPLATE """')
    assert r'{{ "<|im_end|>\n<|im_start|>assistant\n" }}' in modelfile


def test_a_folder_has_its_card_and_no_local_path(tmp_path):
    save_model(tmp_path / "hf")
    output = tmp_path / "out"
    words = [
        "quantize",
        tmp_path / "hf",
        "--to",
        "AWQ",
        "--method",
        "gptq",
        "--tokens",
        600,
        "-o",
        output,
    ]
    assert "one GGUF" in bitmill(*words, "--modelfile", tmp_path / "M", status=1).stderr
    bitmill(*words, "--calibration", CALIBRATION_TEXT, "--card", output / "README.md")
    with safe_open(output / "model.safetensors", "np") as file:
        stored = json.loads(file.metadata()["bitmill.provenance"])
    assert (stored["source"], stored["method"], stored["calibration"]) == (
        "hf",
        "gptq",
        ["Apache-2.0"],
    )
    assert ModelCard.load(output / "README.md").data.base_model is None
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in output.iterdir())


def test_names_and_templates_stay_text(tmp_path):
    (tmp_path / "t.jinja").write_text(
        '{% for m in messages %}"""\nFROM x {{ m.content }}{% endfor %}'
    )
    words = ["quantize", "random:tiny", "--effort", "none", "--chat-template", "t.jinja"]
    words += ["--override-kv", "general.name=str:<b>|\n---", "--card", "c.md", "--modelfile", "M"]
    bitmill(*words, "-o", "a.gguf", cwd=tmp_path)
    assert "<b>" not in (tmp_path / "c.md").read_text()
    lines = (tmp_path / "M").read_text().splitlines()
    assert (len(lines), lines[1].count('"""')) == (2, 2)
    assert "already exists" in bitmill(*words, "-o", "b.gguf", cwd=tmp_path, status=1).stderr
    assert not (tmp_path / "b.gguf").exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("qu", "quantize"),
        ("quantize m --ef", "--effort"),
        ("quantize m --effort b", "best"),
        ("quantize m --to W4", "W4A16 W4A4"),
        ("quantize ", ""),
        ("eval m --text ", ""),
    ],
)
def test_bash_completes(line, expected):
    script = """PATH=$1:$PATH; shift; source <(bitmill completion bash)
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _bitmill bitmill "${!#}"; echo "${COMPREPLY[*]}" """
    folder = Path(os.environ["BITMILL"]).parent
    assert (
        run("bash", "-c", script, "-", folder, "bitmill", *line.split(" ")).stdout.strip()
        == expected
    )


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("quantize m --to q4km", "Q4_K_M"),
        ("quantize m --to W4A61", "W4A16"),
        ("quantise m", "quantize"),
        ("quantize m --effort bets", "best"),
    ],
)
def test_a_slip_gets_a_suggestion(line, meant):
    assert f"did you mean {meant}?" in bitmill(*line.split(), status=None).stderr


def test_a_short_run_says_nothing_to_a_log(tmp_path):
    assert bitmill("quantize", "random:tiny", "--effort", "none", cwd=tmp_path).stderr == ""
