"""Times `bitmill bench` beside llama-bench, on the same files and threads.

Usage: scripts/peers.sh --avx2 sh -c '"$PEER_PYTHON" bench/engine.py [TABLE...]'
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Argument, Table, Tools, made_up, make_parser, python_source, run, warm

HEADINGS = ["Prompt of 512", "Batch of 8", "Generation"]
FORMATS = [
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"),
    *("IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"),
    *("TQ2_0", "TQ1_0", "Q2_0", "Q1_0", "MXFP4", "NVFP4", "BF16"),
]

# The layers of Qwen3-30B-A3B with half its experts, and those of Qwen3.5-0.8B.
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3_moe": {"hidden_size": 2048, "num_hidden_layers": 3, "head_dim": 128}
    | {"num_attention_heads": 32, "num_key_value_heads": 4, "tie_word_embeddings": True}
    | {
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "qwen3_5_text": {"hidden_size": 1024, "num_hidden_layers": 24, "intermediate_size": 3584}
    | {"num_attention_heads": 8, "num_key_value_heads": 2, "tie_word_embeddings": True}
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 16},
}


@dataclass
class Bench:
    tools: Tools
    repetitions: int

    def file(self, model: str, layers: str | None = None) -> Path:
        """Q3_K_M, or all the layers in one format. Values do not affect speed, so none is tuned."""
        path = self.tools.work / f"{model}-speed-{layers or 'Q3_K_M'}.gguf"
        if not path.exists():
            options: list[Argument] = ["--method", "rtn", "--mix", "stock", "--no-check"]
            options += ["--tensor-type", f"^blk={layers}"] if layers else []
            self.tools.bitmill(
                "quantize", self.tools.original(model), "--to", "Q3_K_M", "-o", path, *options
            )
        return path

    def row(
        self, label: str, path: Path, threads: int = 0, depth: int = 0, avx2: bool = False
    ) -> None:
        options: list[Argument] = ["-p", "512,8", "-n", 16, "-d", depth, "-r", self.repetitions]
        options += ["-t", threads or self.tools.threads]
        peer = Path(os.environ["LLAMA_AVX2_BIN" if avx2 else "LLAMA_BIN"]) / "llama-bench"
        theirs = run(peer, "-m", path, *options, "-o", "json").json()
        isa = {"BITMILL_ISA": "avx2"} if avx2 else {}
        ours = run(self.tools.program, "bench", path, *options, "--json", env=isa).json()
        cells = [
            f"{a['avg_ts']:.0f} → {b['avg_ts']:.0f} "
            f"({b['avg_ts'] / a['avg_ts']:.1f}x, {b['avg_ts'] / b['limit_ts']:.0%})"
            for a, b in zip(theirs, ours, strict=True)
        ]
        Table.row(label, *cells)

    def headline(self) -> None:
        Table("Q3_K_M", ["", *HEADINGS])
        self.row("SmolLM2-1.7B", self.file("1.7B"))

    def settings(self) -> None:
        Table("Q3_K_M, in other settings", ["", *HEADINGS])
        for model in ("135M", "360M"):
            self.row(f"SmolLM2-{model}", self.file(model))
        large = self.file("1.7B")
        self.row("1.7B, context of 4,096", large, depth=4096 - 512)
        self.row("1.7B, one thread", large, threads=1)
        if os.environ.get("LLAMA_AVX2_BIN"):
            self.row("1.7B, both on AVX2", large, avx2=True)

    def formats(self, names: list[str]) -> None:
        Table("SmolLM2-1.7B, with every layer in one format and a Q6_K head", ["", *HEADINGS])
        for name in names:
            path = self.file("1.7B", name)
            self.row(name, path)
            path.unlink()

    def families(self) -> None:
        Table("Random weights at Q3_K_M", ["", *HEADINGS])
        for name, sizes in FAMILIES.items():
            path = self.tools.work / f"{name}.gguf"
            if not path.exists():
                source = made_up(self.tools.work, name, name, **sizes)
                options = ["--to", "Q3_K_M", "--effort", "none", "--no-check"]
                self.tools.bitmill("quantize", source, "-o", path, *options)
            self.row(name, path)

    def running(self) -> None:
        path = self.file("1.7B")
        Table("Running SmolLM2-1.7B at Q3_K_M", ["", "llama.cpp", "bitmill"])
        prompt: list[Argument] = ["-p", "The capital of France is", "-n", 1]
        same: list[Argument] = ["-m", path, "-t", self.tools.threads, "-c", 512]
        warm(path)
        starts = [
            [self.tools.llama("completion", *same, *prompt, "-no-cnv") for _ in range(5)],
            [self.tools.bitmill("run", path, *prompt, "--raw") for _ in range(5)],
        ]
        medians = [sorted(runs, key=lambda done: done.seconds)[2] for runs in starts]
        Table.row("Start to first token, and exit", *(f"{m.seconds:.2f} s" for m in medians))
        size = path.stat().st_size
        Table.row(
            "Peak memory over the file's size", *(f"{m.peak_bytes / size:.2f}" for m in medians)
        )

        text = python_source(self.tools.work)
        log = self.tools.llama("perplexity", *same, "-f", text, "--chunks", 8)
        theirs = re.findall(r"\[8\]([\d.]+)", log.output + log.log)[-1]
        ours = self.tools.bitmill("eval", path, "--text", text, "--chunks", 8).json()["perplexity"]
        Table.row("Perplexity, 8 chunks of Python", theirs, f"{ours:.4f}")


def main() -> None:
    tables = ["headline", "settings", "families", "running", "formats"]
    parser = make_parser(__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(tables)}")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--repetitions", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(tables):
        parser.error(f"unknown table: {', '.join(unknown)}")

    print("Each cell: llama.cpp → bitmill in tokens/s (the ratio, and our share of the limit).")
    bench = Bench(Tools(options), options.repetitions)
    for table in options.tables or tables:
        if table == "formats":
            bench.formats(options.formats)
        else:
            getattr(bench, table)()


if __name__ == "__main__":
    main()
