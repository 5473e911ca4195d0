"""Measures how quantize's time and memory grow with the model and the text.

Usage: scripts/peers.sh sh -c '"$PEER_PYTHON" bench/scale.py --calibration FILE [--large]'
"""

from pathlib import Path

from harness import Argument, Table, Tools, made_up, make_parser


def measure(tools: Tools, label: str, source: Path, *options: Argument) -> None:
    output = tools.work / "scale.gguf"
    done = tools.bitmill("quantize", source, "-o", output, "--force", "--to", "Q3_K_M", *options)
    made = done.json()
    cost = [f"{done.seconds:.0f} s", f"{done.peak_bytes / 1e9:.2f} GB"]
    Table.row(label, made["calibration_tokens"], made["method"], *cost)
    output.unlink()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--calibration", type=Path, required=True, help="of 21,000 tokens or more")
    parser.add_argument("--large", action="store_true", help="an 8B model too; takes 20 GB of disk")
    options = parser.parse_args()
    tools = Tools(options)
    text: list[Argument] = ["--calibration", options.calibration, "--no-check", "--tokens"]

    Table("Random weights to Q3_K_M", ["Model", "Tokens", "Method", "Time", "Peak memory"])
    for layers, tokens in ((30, 2048), (300, 2048), (30, 20480)):
        sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
        source = made_up(
            tools.work,
            f"layers-{layers}",
            "llama",
            num_hidden_layers=layers,
            tie_word_embeddings=True,
            **sizes,
        )
        measure(tools, f"{layers} layers of width 256", source, *text, tokens)
    if options.large:
        source = tools.work / "8B.gguf"
        tools.bitmill("convert", "random:llama-3.1-8b", "-o", source, "--to", "BF16", "--force")
        measure(
            tools,
            "Llama-3.1-8B's shape, `--memory 4GB`",
            source,
            *text,
            2048,
            "--method",
            "gptq",
            "--memory",
            "4GB",
        )
        source.unlink()


if __name__ == "__main__":
    main()
