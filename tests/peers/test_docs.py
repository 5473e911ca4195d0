"""Runs the examples in the README and the manual, on a small model."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from programs import CALIBRATION_TEXT, EVALUATION_TEXT, bitmill, run
from tiny_models import save_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What an example names, and what stands in for it so that it takes a moment.
STAND_INS = {
    r"HuggingFaceTB/[\w.-]+?Instruct": "SmolLM2-1.7B-Instruct",
    r"random:llama[\w.-]+": "random:tiny",
    r"^build/": "",
}
# These need what CI lacks, so they have only to be good command lines.
UNAVAILABLE = re.compile("--device cuda|--task|--lora")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_stand_ins(text):
    for pattern, replacement in STAND_INS.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def commands(page):
    for block in blocks(page, "sh"):
        lines = with_stand_ins(block).replace("\\\n", " ").splitlines()
        words = [
            shlex.split(line, comments=True) for line in lines if re.match("bitmill |llama-", line)
        ]
        if words:
            yield pytest.param(words, id=f"{page.stem}-{words[0][1]}")


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    """A folder with the files that the examples take for granted."""
    folder = tmp_path_factory.mktemp("docs")
    model = folder / "my-finetune"
    save_model(model, num_hidden_layers=1)
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    )
    shutil.copytree(model, folder / "SmolLM2-1.7B-Instruct")
    for name in ("notes.txt", "calibration.txt"):
        shutil.copy(CALIBRATION_TEXT, folder / name)
    for name in ("wiki.test.raw", "test.txt"):
        shutil.copy(EVALUATION_TEXT, folder / name)
    for name in ("original.gguf", "a.gguf", "b.gguf"):
        bitmill("convert", model, "--to", "F16", "-o", folder / name)
    for name in ("one.gguf", "two.dat"):
        bitmill("imatrix", model, "--tokens", 512, "-o", folder / name)
    return folder


@pytest.fixture
def folder(furnished, tmp_path):
    return shutil.copytree(furnished, tmp_path / "work")


@pytest.mark.parametrize("block", [block for page in PAGES for block in commands(page)])
def test_commands(block, folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for words in block:
        words = words[1:] if words[0] == "bitmill" else words
        if words[0] == "quantize" and "--imatrix" not in words:
            words = [*words, "--tokens", 1024]
        if UNAVAILABLE.search(" ".join(map(str, words))):
            assert bitmill(*words, cwd=folder, status=None).returncode in (0, 1)
        else:
            bitmill(*words, cwd=folder)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_python(page, folder):
    run(sys.executable, "-c", with_stand_ins("\n".join(blocks(page, "python"))), cwd=folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
