"""What the benchmarks share: the two tools, the models, and timed runs."""

import argparse
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

MODELS = {
    "135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "gpt2": "openai-community/gpt2",
}
CALIBRATION_CHUNKS = 64
CODE_MODULES = ("argparse", "dataclasses", "shutil", "tarfile")

Argument = str | int | Path


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    output: str
    log: str

    def json(self) -> Any:
        return json.loads(self.output)


def run(*command: Argument, env: dict[str, str] | None = None) -> Run:
    """Runs a command to its end. The peak is its resident size, mapped pages included."""
    words = [str(word) for word in command]
    print("+", *words, file=sys.stderr, flush=True)
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        started = time.perf_counter()
        process = subprocess.Popen(words, stdout=out, stderr=err, env=os.environ | (env or {}))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        output, log = (stream.read().decode(errors="replace") for stream in (out, err))
    if process.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{log[-2000:]}")
    return Run(seconds, usage.ru_maxrss * 1024, output, log)


def warm(*paths: Path) -> None:
    """Brings files into the page cache, so that neither tool is timed on the disk's luck."""
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 24):
                pass


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bitmill", type=Path, default=Path("build/bitmill"))
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="for the files")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    return parser


class Tools:
    """bitmill and llama.cpp. scripts/peers.sh says where the latter is."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.program: Path = options.bitmill.resolve()
        self.work: Path = options.work
        self.threads: int = options.threads
        self.work.mkdir(parents=True, exist_ok=True)

    def bitmill(self, *arguments: Argument) -> Run:
        return run(self.program, *arguments, "--threads", self.threads, "--json")

    def scores(self, models: Sequence[Path], original: Path, text: Path, chunks: int) -> Any:
        """One for each model, from a single run, so that the original is run once."""
        if not models:
            return []
        how: list[Argument] = ["--against", original, "--text", text, "--chunks", chunks]
        found = self.bitmill("eval", *models, *how).json()
        return found if len(models) > 1 else [found]

    def llama(self, tool: str, *arguments: Argument, env: dict[str, str] | None = None) -> Run:
        return run(Path(os.environ["LLAMA_BIN"]) / f"llama-{tool}", *arguments, env=env)

    def original(self, model: str) -> Path:
        """The model as a 16-bit GGUF, for where its making is not what is measured."""
        path = self.work / f"{model}.gguf"
        if not path.exists():
            # GPT-2 is stored in F32, of which F16 keeps more.
            kind = "F16" if model == "gpt2" else "BF16"
            self.bitmill("convert", MODELS[model], "-o", path, "--to", kind)
        return path


def model_folder(model: str) -> Path:
    files = ["*.json", "model.safetensors", "merges.txt"]
    return Path(snapshot_download(MODELS[model], allow_patterns=files, ignore_patterns=["*/*"]))


def made_up(work: Path, name: str, model_type: str, **sizes: Any) -> Path:
    """A folder of random weights, with SmolLM2's tokenizer."""
    folder = work / name
    if not folder.exists():
        script = Path(__file__).with_name("made_up.py")
        run(sys.executable, script, folder, model_folder("135M"), model_type, json.dumps(sizes))
    return folder


def python_source(work: Path) -> Path:
    """A text of source code that every machine has: some of each of a few standard modules."""
    library = Path(sysconfig.get_paths()["stdlib"])
    path = work / "code.txt"
    path.write_text("".join((library / f"{n}.py").read_text()[8000:13000] for n in CODE_MODULES))
    return path


class Stock:
    """The three steps by which llama.cpp makes a file."""

    def __init__(
        self, tools: Tools, model: str, calibration: Path, *, float_embedding: bool = False
    ) -> None:
        self.tools = tools
        self.model = model
        self.calibration = calibration
        self.imatrix = tools.work / f"{model}.imatrix.gguf"
        self.options = ["--token-embedding-type", "f16"] if float_embedding else []

    def path(self, target: str) -> Path:
        kind = "stock-f16" if self.options else "stock"
        return self.tools.work / f"{self.model}-{kind}-{target}.gguf"

    def convert(self) -> Run:
        folder = model_folder(self.model)
        path = self.tools.work / f"{self.model}.gguf"
        if self.model == "gpt2":
            # llama.cpp's converter stops at this checkpoint's attention masks.
            return self.tools.bitmill("convert", folder, "-o", path, "--to", "F16", "--force")
        warm(folder / "model.safetensors")
        converter = Path(os.environ["LLAMA_SOURCE"]) / "convert_hf_to_gguf.py"
        return run(sys.executable, converter, folder, "--outtype", "bf16", "--outfile", path)

    def collect_importance(self) -> Run:
        source: list[Argument] = ["-m", self.tools.original(self.model), "-f", self.calibration]
        size: list[Argument] = ["-c", 512, "--chunks", CALIBRATION_CHUNKS, "-t", self.tools.threads]
        return self.tools.llama("imatrix", *source, *size, "--no-ppl", "-o", self.imatrix)

    def quantize(self, target: str) -> Run:
        if not self.imatrix.exists():
            self.collect_importance()
        warm(self.tools.original(self.model))
        partial = self.path(target).with_suffix(".partial")
        files = [self.imatrix, self.tools.original(self.model), partial]
        done = self.tools.llama(
            "quantize", *self.options, "--imatrix", *files, target, self.tools.threads
        )
        partial.rename(self.path(target))
        return done


class Judge:
    """Measures KL from the original with llama-perplexity, on the start of one text."""

    def __init__(self, tools: Tools, model: str, text: Path, chunks: int) -> None:
        self.tools = tools
        self.base = tools.work / f"{model}-{text.stem}-{chunks}.logits"
        if not self.base.exists():
            partial = self.base.with_suffix(".partial")
            self.perplexity(tools.original(model), partial, "-f", text, "--chunks", chunks)
            partial.rename(self.base)

    def perplexity(self, model: Path, base: Path, *arguments: Argument) -> str:
        options: list[Argument] = ["-c", 512, "-t", self.tools.threads, "--no-warmup"]
        done = self.tools.llama(
            "perplexity", "-m", model, "--kl-divergence-base", base, *options, *arguments
        )
        return done.output + done.log

    def divergence(self, model: Path) -> dict[str, float]:
        """The mean, and the 99.9th percentile."""
        # It does not wait for its logging thread, and so sometimes loses its summary.
        for _ in range(3):
            log = self.perplexity(model, self.base, "--kl-divergence")
            found = re.search(
                r"Mean\s+KLD:\s+([\d.]+).*?99\.9%\s+KLD:\s+([\d.]+)\s", log, re.DOTALL
            )
            if found:
                return {"kl": float(found[1]), "tail": float(found[2])}
        sys.exit(f"llama-perplexity gave no result:\n{log[-2000:]}")


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.all: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}

    def get(self, key: str, measure: Callable[[], Any]) -> Any:
        if key not in self.all:
            self.all[key] = measure()
            self.path.write_text(json.dumps(self.all, indent=1))
        return self.all[key]


class Table:
    """Prints Markdown a row at a time, so that a long run shows what it has."""

    def __init__(self, title: str, headings: Sequence[str]) -> None:
        print(f"\n{title}\n")
        self.row(*headings)
        print("|" + "---|" * len(headings), flush=True)

    @staticmethod
    def row(*cells: object) -> None:
        print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
