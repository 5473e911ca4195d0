"""Measures each method beside llmcompressor's, hqq's and auto-round's, in groups of 64.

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

from harness import (
    MODELS,
    Results,
    Table,
    Tools,
    make_parser,
    model_folder,
    python_source,
    run,
)

TOKENS = 8192
CHUNKS = 6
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
        self.model = model
        self.source = model_folder(model)
        self.calibration = calibration
        self.texts = texts
        self.results = Results(tools.work / f"{model}-servers.json")

    def ours(self, options: str, output: Path) -> float:
        uses_text = not re.search("rtn|hqq|none", options)
        text = (
            ["--calibration", str(self.calibration), "--tokens", str(TOKENS)] if uses_text else []
        )
        words = ["--no-check", "--to", *options.split(), *text]
        return self.tools.bitmill("quantize", self.source, "-o", output, *words).seconds

    def theirs(self, method: str, output: Path) -> float:
        script = Path(__file__).with_name("server_peers.py")
        done = run(sys.executable, script, method, self.source, self.calibration, TOKENS, output)
        return float(done.output.split()[-1])

    def path(self, name: str) -> Path:
        return self.tools.work / f"servers-{self.model}" / re.sub("[ -]+", "-", name)

    def make(self, how: Callable[[str, Path], float], name: str) -> None:
        def once() -> float:
            shutil.rmtree(self.path(name), ignore_errors=True)
            return how(name, self.path(name))

        self.results.get(f"seconds: {name}", once)

    def judge(self, names: list[str]) -> None:
        for text in self.texts:
            new = [name for name in names if f"{text.stem}: {name}" not in self.results.all]
            found = self.tools.scores([self.path(name) for name in new], self.source, text, CHUNKS)
            for name, scores in zip(new, found, strict=True):
                self.results.get(f"{text.stem}: {name}", scores.copy)

    def row(self, options: str, method: str) -> list[str]:
        def cells(name: str) -> list[str]:
            losses = (self.results.all[f"{text.stem}: {name}"]["kl"] for text in self.texts)
            return [
                *(f"{kl:.4f}" for kl in losses),
                f"{self.results.all[f'seconds: {name}']:.1f} s",
            ]

        size = self.results.all[f"{self.texts[0].stem}: {options}"]["bytes"]
        columns = zip(*(cells(name) for name in (method, options) if name), strict=True)
        return [f"`{options}`", f"{size / 1e6:.0f} MB", *map(" → ".join, columns)]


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
    rows = [ROWS.get(name, (name, "")) for name in options.rows]
    for ours, theirs in rows:
        contest.make(contest.ours, ours)
        if theirs:
            contest.make(contest.theirs, theirs)
    contest.judge([name for row in rows for name in row if name])
    Table(MODELS[options.model], ["`--to`", "Size", "KL, prose", "KL, code", "Time"])
    for row in rows:
        Table.row(*contest.row(*row))


if __name__ == "__main__":
    main()
