"""Times each command through each interface, and arrays beside the gguf package.

Usage: make test wheel && cmake --build build --target run_job
       pip install build/wheels/*.whl gguf huggingface_hub && python bench/interfaces.py
"""

import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import bitmill
from bitmill._words import as_words
from harness import MODELS, Table, Tools, make_parser, model_folder, python_source, run

FUNCTIONS: dict[str, Callable[..., object]] = {
    "quantize": bitmill.quantize,
    "convert": bitmill.convert,
    "inspect": bitmill.inspect,
    "tokenize": lambda model, file: bitmill.tokenize(model, file.read_text()),
    "imatrix": bitmill.imatrix,
    "eval": bitmill.evaluate,
    "bench": bitmill.bench,
    "run": lambda model, prompt, **options: bitmill.load(model).generate(prompt, **options),
}


def least(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def commands(tools: Tools, label: str, source: Path | str) -> None:
    small, other = tools.work / "small.gguf", tools.work / "other.gguf"
    text = python_source(tools.work)
    jobs: dict[str, tuple[Path | str, dict[str, Any]]] = {
        "quantize": (source, {"output": small, "effort": "none", "no_check": True, "force": True}),
        "convert": (source, {"output": other, "to": "BF16", "force": True}),
        "inspect": (small, {}),
        "tokenize": (small, {"file": text}),
        "imatrix": (source, {"output": other, "tokens": 128, "force": True}),
        "eval": (small, {"text": text, "ctx": 128, "chunks": 1}),
        "bench": (small, {"n_prompt": 32, "n_gen": 8, "repetitions": 1}),
        "run": (small, {"prompt": "Count:", "raw": True, "max_tokens": 32, "seed": 1}),
    }
    Table(label, ["", "Command line", "C++", "Python"])
    for name, (model, options) in jobs.items():
        words = [name, str(model), *(word.decode() for word in as_words(options))]
        seconds = [
            min(tools.bitmill(*words).seconds for _ in range(3)),
            float(run(tools.program.parent / "tests/run_job", *words).output),
            least(partial(FUNCTIONS[name], model, **options)),
        ]
        Table.row(f"`{name}`", *(f"{1000 * time:,.0f} ms" for time in seconds))


def arrays() -> None:
    values = np.random.default_rng(0).normal(size=(4096, 4096)).astype(np.float32)
    Table("4096 x 4096, gguf → bitmill", ["", "Quantize", "Squared error", "Dequantize"])
    for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4", "TQ2_0"):
        kind = gguf.GGMLQuantizationType[name]
        theirs, ours = (
            partial(gguf.quantize, values, kind),
            partial(bitmill.blocks.quantize, values, name),
        )
        errors = [np.mean((gguf.dequantize(make(), kind) - values) ** 2) for make in (theirs, ours)]
        back = (
            partial(gguf.dequantize, ours(), kind),
            partial(bitmill.blocks.dequantize, ours(), name),
        )
        times = [(1000 * least(a), 1000 * least(b)) for a, b in ((theirs, ours), back)]
        cells = [f"{a:.0f} → {b:.1f} ms ({a / b:.0f}x)" for a, b in times]
        Table.row(name, cells[0], f"{errors[1] / errors[0]:.2f}", cells[1])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("tables", nargs="*", default=["tiny", "1.7B", "arrays"])
    options = parser.parse_args()
    for name in options.tables:
        if name == "arrays":
            arrays()
        else:
            commands(
                Tools(options), name, model_folder(name) if name in MODELS else f"random:{name}"
            )


if __name__ == "__main__":
    main()
