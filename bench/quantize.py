"""Times bitmill and llama.cpp at making the same files, and has llama-perplexity judge both.

Usage: scripts/peers.sh sh -c '"$PEER_PYTHON" bench/quantize.py --calibration FILE --prose FILE'
"""

from pathlib import Path

from harness import (
    CALIBRATION_CHUNKS,
    MODELS,
    Argument,
    Judge,
    Run,
    Stock,
    Table,
    Tools,
    make_parser,
    model_folder,
    python_source,
    warm,
)


def names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def gigabytes(*runs: Run) -> str:
    return f"{max(done.peak_bytes for done in runs) / 1e9:.2f} GB"


class Comparison:
    def __init__(self, tools: Tools, model: str, calibration: Path, texts: dict[Path, int]) -> None:
        self.tools = tools
        self.model = model
        self.calibration = calibration
        self.folder = model_folder(model)
        self.weights = self.folder / "model.safetensors"
        self.peer = Stock(tools, model, calibration)
        self.imatrix = self.peer.imatrix
        self.preparation = [self.peer.convert(), self.peer.collect_importance()]
        self.judges = [Judge(tools, model, text, chunks) for text, chunks in texts.items()]
        self.stock_runs: dict[str, tuple[Run, list[float]]] = {}

    def path(self, maker: str, target: str) -> Path:
        return self.tools.work / f"{self.model}-{maker}-{target}.gguf"

    def judge(self, path: Path) -> list[float]:
        return [judge.divergence(path)["kl"] for judge in self.judges]

    def stock(self, target: str) -> tuple[Run, list[float]]:
        if target not in self.stock_runs:
            done = self.peer.quantize(target)
            self.stock_runs[target] = done, self.judge(self.peer.path(target))
        return self.stock_runs[target]

    def against_stock(self, target: str, path: Path) -> list[str]:
        pairs = zip(self.stock(target)[1], self.judge(path), strict=True)
        return [f"{theirs:.4f} → {ours:.4f} ({ours / theirs:.2f})" for theirs, ours in pairs]

    def quantize(self, source: Path, target: str, path: Path, *options: Argument) -> Run:
        path.unlink(missing_ok=True)
        warm(self.weights if source == self.folder else source)
        return self.tools.bitmill("quantize", source, "--to", target, "-o", path, *options)

    def with_imatrix(self, target: str, checked: bool) -> list[object]:
        theirs = self.stock(target)[0].seconds
        path = self.path("fast", target)
        times = []
        for check in [["--no-check"], []] if checked else [["--no-check"]]:
            options: list[Argument] = ["--effort", "fast", "--imatrix", self.imatrix, *check]
            ours = self.quantize(self.tools.original(self.model), target, path, *options).seconds
            times.append(f"{ours:.2f} s ({theirs / ours:.1f}x)")
        extra = path.stat().st_size - self.peer.path(target).stat().st_size
        return [target, f"{theirs:.1f} s", *times, f"{extra:+d}", *self.against_stock(target, path)]

    def from_safetensors(self, target: str) -> None:
        steps = [*self.preparation, self.stock(target)[0]]
        theirs = sum(step.seconds for step in steps)
        path = self.path("whole", target)
        text: list[Argument] = ["--calibration", self.calibration]
        ours = self.quantize(
            self.folder,
            target,
            path,
            "--effort",
            "fast",
            *text,
            "--tokens",
            512 * CALIBRATION_CHUNKS,
        )
        parts = " + ".join(f"{step.seconds:.0f}" for step in steps)
        Table.row(
            target,
            f"{parts} = {theirs:.0f} s, {gigabytes(*steps)}",
            f"{ours.seconds:.0f} s ({theirs / ours.seconds:.1f}x), {gigabytes(ours)}",
            *self.against_stock(target, path),
        )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="1.7B")
    parser.add_argument("--calibration", type=Path, required=True, help="for importance")
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's wiki.test.raw")
    parser.add_argument("--chunks", type=int, nargs=2, default=[12, 8], help="of prose and code")
    parser.add_argument("--imatrix", type=names, default="Q3_K_M,Q4_K_M", metavar="TARGETS")
    parser.add_argument("--whole", type=names, default="Q3_K_M", metavar="TARGETS")
    parser.add_argument("--no-check", action="store_true", help="skip timing the closing check")
    options = parser.parse_args()

    tools = Tools(options)
    texts = {"prose": options.prose, "code": python_source(tools.work)}
    used = {name: count for name, count in zip(texts, options.chunks, strict=True) if count > 0}
    chunks = {texts[name]: count for name, count in used.items()}
    comparison = Comparison(tools, options.model, options.calibration, chunks)
    kl = [f"KL, {name}" for name in used]
    name = MODELS[options.model]
    if options.imatrix:
        ours = ["bitmill"] if options.no_check else ["bitmill", "With its check"]
        Table(f"{name}: the same imatrix", ["Target", "llama-quantize", *ours, "Bytes", *kl])
        for target in options.imatrix:
            Table.row(*comparison.with_imatrix(target, checked=not options.no_check))
    if options.whole:
        Table(f"{name}: from safetensors", ["Target", "Stock pipeline", "--effort fast", *kl])
        for target in options.whole:
            comparison.from_safetensors(target)


if __name__ == "__main__":
    main()
