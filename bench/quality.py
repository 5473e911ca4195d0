"""Measures what bitmill's files lose beside llama-quantize's of the same size, on four texts.

Usage: scripts/peers.sh sh -c '"$PEER_PYTHON" bench/quality.py --calibration FILE --prose FILE
           --problems FILE --manual FILE "Q3_K_M" "Q3_K_M --effort best --fold"'

Finished measurements are kept in the work folder, so that an interrupted run goes on. plot.py draws
them.
"""

import gzip
import json
import re
from pathlib import Path
from statistics import mean
from typing import Any

from harness import (
    MODELS,
    Judge,
    Results,
    Stock,
    Table,
    Tools,
    make_parser,
    model_folder,
    python_source,
)

TURN = "<|im_start|>{}\n{}<|im_end|>\n"


def chats(problems: Path, work: Path) -> Path:
    """GSM8K's problems and answers, in SmolLM2's chat template."""
    rows = [json.loads(line) for line in problems.read_text().splitlines()[:80]]
    turns = (
        TURN.format("user", r["question"]) + TURN.format("assistant", r["answer"]) for r in rows
    )
    path = work / "chat.txt"
    path.write_text("".join(turns))
    return path


def paragraphs(manual: Path, work: Path) -> Path:
    """The running text of a manual, past its contents and without its tables."""
    text = gzip.decompress(manual.read_bytes()).decode()[50_000:]
    joined = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    kept = (p for p in joined if len(p) > 150 and "|" not in p and "---" not in p)
    path = work / "manual.txt"
    path.write_text("\n\n".join(kept)[:30_000])
    return path


class Study:
    def __init__(self, stock: Stock, texts: dict[Path, int]) -> None:
        self.stock = stock
        self.tools = stock.tools
        self.texts = texts
        self.results = Results(self.tools.work / f"{stock.model}-quality.json")

    def stock_file(self, target: str) -> Path:
        if not self.stock.path(target).exists():
            self.stock.quantize(target)
        return self.stock.path(target)

    def stock_pipeline(self, target: str) -> dict[str, float]:
        steps = [self.stock.convert(), self.stock.collect_importance(), self.stock.quantize(target)]
        return {
            "seconds": sum(step.seconds for step in steps),
            "peak_bytes": max(step.peak_bytes for step in steps),
        }

    def make(self, run: str) -> dict[str, Any]:
        path = self.tools.work / f"{self.stock.model}-{re.sub('[ -]+', '-', run)}.gguf"
        source = model_folder(self.stock.model)
        done = self.tools.bitmill("quantize", source, "-o", path, "--force", "--to", *run.split())
        return dict(done.json()) | {"seconds": done.seconds, "peak_bytes": done.peak_bytes}

    def judge(self, name: str, path: Path) -> list[dict[str, float]]:
        def on(text: Path, chunks: int) -> Any:
            return self.results.get(
                f"{text.stem}: {name}",
                lambda: Judge(self.tools, self.stock.model, text, chunks).divergence(path),
            )

        return [on(text, chunks) for text, chunks in self.texts.items()]

    def place(self, paths: dict[str, Path]) -> None:
        """For the plot. One `bitmill eval` gives llama-perplexity's figures in far less time."""
        new = {
            name: path for name, path in paths.items() if f"point: {name}" not in self.results.all
        }
        text, chunks = next(iter(self.texts.items()))
        original = self.tools.original(self.stock.model)
        found = self.tools.scores(list(new.values()), original, text, chunks)
        for name, scores in zip(new, found, strict=True):
            point = {"bytes": new[name].stat().st_size, "kl": scores["kl"]}
            self.results.get(f"point: {name}", point.copy)

    def best_stock(self, size: int) -> str:
        """The preset with the least KL on prose, of those in the plot that are no larger."""
        prefix = "point: stock "
        points = {k: v for k, v in self.results.all.items() if k.startswith(prefix)}
        within = (name for name, point in points.items() if point["bytes"] <= size)
        return min(within, key=lambda name: points[name]["kl"]).removeprefix(prefix)

    def made(self, run: str) -> Any:
        return self.results.get(f"made: {run}", lambda: self.make(run))

    def row(self, run: str) -> list[object]:
        target = run.split()[0]
        made = self.made(run)
        ours = self.judge(run, Path(made["output"]))
        self.place({run: Path(made["output"]), f"stock {target}": self.stock_file(target)})

        def ratios(preset: str, figure: str) -> list[float]:
            theirs = self.judge(f"stock {preset}", self.stock_file(preset))
            return [a[figure] / b[figure] for a, b in zip(ours, theirs, strict=True)]

        best = self.best_stock(self.stock_file(target).stat().st_size)
        return [
            f"`{run}`",
            *(f"{a['kl']:.4f} ({r:.2f})" for a, r in zip(ours, ratios(target, "kl"), strict=True)),
            f"{mean(ratios(target, 'kl')):.2f}",
            f"{mean(ratios(best, 'kl')):.2f} ({best})",
            f"{max(ratios(target, 'tail')):.2f}",
            f"{made['seconds']:.0f} s, {made['peak_bytes'] / 1e9:.1f} GB",
        ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("runs", nargs="*", help="each a target, and then options of quantize")
    parser.add_argument("--model", choices=MODELS, default="1.7B")
    parser.add_argument("--calibration", type=Path, required=True, help="for llama-imatrix")
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's wiki.test.raw")
    parser.add_argument("--problems", type=Path, required=True, help="GSM8K's test.jsonl")
    parser.add_argument("--manual", type=Path, required=True, help="debian-reference.de.txt.gz")
    parser.add_argument("--presets", nargs="*", default=[], help="llama-quantize's, for the plot")
    parser.add_argument("--points", nargs="*", default=[], help="runs that are only for the plot")
    parser.add_argument("--time-stock", metavar="TARGET", help="time the stock pipeline too")
    options = parser.parse_args()

    tools = Tools(options)
    texts = {
        options.prose: 12,
        python_source(tools.work): 8,
        chats(options.problems, tools.work): 6,
        paragraphs(options.manual, tools.work): 6,
    }
    study = Study(Stock(tools, options.model, options.calibration), texts)
    if target := options.time_stock:
        cost = study.results.get(f"made: stock {target}", lambda: study.stock_pipeline(target))
        print(f"The stock pipeline: {cost['seconds']:.0f} s, {cost['peak_bytes'] / 1e9:.1f} GB")
    study.place({f"stock {preset}": study.stock_file(preset) for preset in options.presets})
    study.place({run: Path(study.made(run)["output"]) for run in options.points})
    kinds = ["Prose", "Code", "Chat", "Manual"]
    summary = ["Mean ratio", "To the best no larger", "Worst ratio at 99.9%", "Time, memory"]
    Table(MODELS[options.model], ["`--to`", *kinds, *summary])
    for run in options.runs:
        Table.row(*study.row(run))


if __name__ == "__main__":
    main()
