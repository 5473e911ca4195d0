"""Measures each method beside llmcompressor's, hqq's and auto-round's, at four bits in groups of 64.

Usage: scripts/make_venv.sh build/servers bench/requirements-servers.txt
       build/servers/bin/python bench/servers.py --calibration FILE --prose FILE [ROW...]

A row that is not one of the named ones is a target, and then options of quantize. Finished
measurements are kept in the work folder.
"""

import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import MODELS, Results, Table, Tools, make_parser, model_folder, python_source, run

TOKENS = 16384
# Our options, and the peer's method.
ROWS = {
    "rtn": ("W4A16 --method rtn", "rtn"),
    "hqq": ("AWQ --method hqq", "hqq"),
    "gptq": ("W4A16 --method gptq", "gptq"),
    "awq": ("AWQ --method awq", "awq"),
    "smoothquant": ("W8A8 --method smoothquant", "smoothquant"),
    "quarot": ("W4A16 --method quarot", "quarot"),
    "auto": ("W4A16", "auto-round"),
}


class Contest:
    def __init__(self, tools: Tools, model: str, calibration: Path, texts: list[Path]) -> None:
        self.tools = tools
        self.source = model_folder(model)
        self.calibration = calibration
        self.texts = texts
        self.results = Results(tools.work / f"{model}-servers.json")

    def ours(self, options: str, output: Path) -> float:
        uses_text = not re.search("rtn|hqq|none", options)
        text = ["--calibration", str(self.calibration), "--tokens", str(TOKENS)] if uses_text else []
        words = ["--no-check", "--to", *options.split(), *text]
        return self.tools.bitmill("quantize", self.source, "-o", output, *words).seconds

    def theirs(self, method: str, output: Path) -> float:
        script = Path(__file__).with_name("server_peers.py")
        done = run(sys.executable, script, method, self.source, self.calibration, TOKENS, output)
        return float(done.output.split()[-1])

    def measure(self, make: Callable[[str, Path], float], name: str) -> Any:
        def once() -> dict[str, Any]:
            folder = self.tools.work / "contestant"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            output = folder / "model"
            seconds = make(name, output)
            judge = ["eval", str(output), "--against", str(self.source), "--chunks", "8"]
            losses = [self.tools.bitmill(*judge, "--text", text).json()["kl"] for text in self.texts]
            size = self.tools.bitmill("inspect", output).json()["bytes"]
            return {"seconds": seconds, "kl": losses, "bytes": size}

        return self.results.get(name, once)

    def row(self, name: str) -> list[str]:
        options, method = ROWS.get(name, (name, ""))
        ours = self.measure(self.ours, options)
        cells = [*(f"{kl:.4f}" for kl in ours["kl"]), f"{ours['seconds']:.1f} s"]
        if method:
            theirs = self.measure(self.theirs, method)
            before = [*(f"{kl:.4f}" for kl in theirs["kl"]), f"{theirs['seconds']:.1f} s"]
            cells = [f"{a} → {b}" for a, b in zip(before, cells, strict=True)]
        return [f"`{options}`", f"{ours['bytes'] / 1e6:.0f} MB", *cells]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--model", choices=MODELS, default="360M")
    parser.add_argument("--calibration", type=Path, required=True)
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's wiki.test.raw")
    options = parser.parse_args()

    tools = Tools(options)
    texts = [options.prose, python_source(tools.work)]
    contest = Contest(tools, options.model, options.calibration, texts)
    Table(MODELS[options.model], ["`--to`", "Size", "KL, prose", "KL, code", "Time"])
    for name in options.rows:
        Table.row(*contest.row(name))


if __name__ == "__main__":
    main()
